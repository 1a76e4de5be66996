# Agents that work on a shared board: two add to it at once, and a third reads it.
#
#   coterie run board.yaml "A four-day working week"

agents:
  optimist:
    prompt: 'Think of one benefit of this: {task}. Add that sentence to the key "points".'
    tools: [append_state]   # With a larger model, write `state` to give it all four state tools.
    must_call: [append_state]
    settings: &steady {temperature: 0}
  sceptic:
    prompt: 'Think of one danger of this: {task}. Add that sentence to the key "points".'
    tools: [append_state]
    must_call: [append_state]
    settings: *steady
  editor:
    prompt: 'Read the key "points". Then give the benefit and the danger that it holds.'
    output: {properties: {benefit: string, danger: string}}
    tools: [read_state]
    must_call: [read_state]
    settings: *steady

team:
  pipeline:
    - parallel: [optimist, sceptic]
    - editor
