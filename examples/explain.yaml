# A researcher, a writer and an editor explain something to a beginner.
#
#   coterie run examples/explain.yaml "What is a multi-agent system?"
#
# The prompts suit a small model: the role alone in `instructions`, and the request last in `prompt`.

agents:
  researcher:
    instructions: You are a careful researcher.
    prompt: |-
      {task}

      List three key facts as short bullet points.
    settings: &steady {temperature: 0}

  writer:
    instructions: You are a clear writer.
    prompt: |-
      Notes:
      {researcher}

      Using the notes, answer in three plain sentences: {task}
    settings: *steady

  editor:
    instructions: You are an editor.
    prompt: |-
      Draft:
      {draft}

      Name one thing this draft lacks that would help a beginner. Reply in one sentence that starts with 'Add'.
    # A small model approves anything. Plain text always counts as a request for changes; with a stronger
    # model, remove this line and the editor gives a verdict too.
    output: string
    settings: *steady

team:
  pipeline:
    - researcher
    - reflect:
        author: writer
        critic: editor
        rounds: 1
        # Shown its own draft, a small model copies it. So the revision starts again from the notes.
        prompts:
          revise: |-
            Notes:
            {researcher}

            Using the notes, answer in one short paragraph: {task}
            Your editor asks: {feedback}
