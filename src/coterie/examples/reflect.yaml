# A writer drafts, an editor gives advice, and the writer revises.
#
#   coterie run reflect.yaml "Announce that our app now works offline."

agents:
  writer:
    instructions: You write announcements of at most two sentences.
    settings: &steady {temperature: 0}
  editor:
    instructions: You edit announcements, which must be short and say how the reader benefits.
    prompt: "{draft}\n\nName one thing that would improve this announcement, in one sentence."
    # A small model's verdicts mean little, so this editor only advises. With a stronger model, remove this
    # line and the `prompt`: the editor then gives verdicts, and the writer revises until it approves.
    output: string
    settings: *steady

team:
  # To review the drafts yourself, write `critic: {human: me}`.
  reflect: {author: writer, critic: editor, rounds: 1}
