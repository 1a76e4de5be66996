# Agents that work on a shared board: two add to it at once, and a third reads it.
#
#   coterie run board.yaml "A four-day working week"

agents:
  optimist:
    instructions: Add one short benefit to the list "points" in the shared state. Then say "Done."
    tools: [state]
    must_call: [append_state]
    settings: &steady {temperature: 0}
  sceptic:
    instructions: Add one short risk to the list "points" in the shared state. Then say "Done."
    tools: [state]
    must_call: [append_state]
    settings: *steady
  editor:
    instructions: Read the key "points" of the shared state, and sum it up in two sentences.
    prompt: "{task}"
    tools: [state]
    must_call: [read_state]
    settings: *steady

team:
  pipeline:
    - parallel: [optimist, sceptic]
    - editor
