# A pool of workers with different capabilities clears a list of jobs.
#
#   coterie run dispatch.yaml '[{"task": "Good morning, friends.", "capability": "french"},
#     {"task": "Reverse a string.", "capability": "python", "priority": 2},
#     {"task": "Thank you very much.", "capability": "french"}]'

agents:
  translator:
    capabilities: [french]
    instructions: Translate each message into French.
    prompt: "{input}"
    examples: [{input: The door is open., output: La porte est ouverte.}]
    settings: &steady {temperature: 0}
  programmer:
    capabilities: [python]
    prompt: "Write a short Python function, and reply with the code alone: {input}"
    settings: *steady

team:
  # Each worker does one job at a time. Add another with the same capability to share the load, and to take
  # over a job that fails.
  dispatch: [translator, programmer]
