# Code review: a planner, a coder, a security reviewer and a test writer, one after another.
#
#   coterie run pipeline.yaml "Write a Python function that checks whether a password is strong."

agents:
  planner:
    instructions: You plan software.
    prompt: "{task}\n\nList the rules that the code must follow, in three short bullet points. Write no code."
    settings: &steady {temperature: 0}
  coder:
    instructions: You write small, correct Python.
    # Any stage can read an earlier one by its name.
    prompt: "Plan:\n{planner}\n\n{task}\nFollow the plan. Reply with the code alone."
    settings: *steady
  security:
    instructions: You review code for security.
    prompt: "{coder}\n\nName the worst security weakness of this code and its fix, in two sentences."
    settings: *steady
  tester:
    instructions: You write pytest tests.
    prompt: "{coder}\n\nWrite one pytest function with two asserts: one input that passes, and one that fails."
    settings: *steady

team:
  pipeline: [planner, coder, security, tester]   # `coterie show last` shows every stage's output.
