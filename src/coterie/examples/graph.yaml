# A crew with roles, goals and backstories, whose writing task needs the research task.
#
#   coterie run graph.yaml "Urban beekeeping"

agents:
  analyst:
    role: Research analyst
    goal: Find the facts that matter most
    backstory: You have checked facts for a science magazine for ten years.
    prompt: "{input}"
    settings: &steady {temperature: 0}
  writer:
    role: Feature writer
    goal: Make a subject clear and inviting
    backstory: You write for curious readers who have little time.
    prompt: "{input}"
    settings: *steady

team:
  graph:
    tasks:   # Each task starts as soon as the tasks that it needs are done.
      research:
        member: analyst
        description: "List the key facts about: {task}"
        expected_output: Three short bullet points.
      article:
        member: writer
        needs: [research]
        description: "Using the research, write the opening of an article about: {task}"
        expected_output: One paragraph of three sentences.
