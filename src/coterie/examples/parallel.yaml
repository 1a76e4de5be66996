# Technology, market and academic researchers work at once, and an editor merges their notes.
#
#   coterie run parallel.yaml "Solid-state batteries"

agents:
  technology:
    instructions: You are an engineer.
    prompt: "Topic: {task}\n\nIn two sentences, say how it works and what holds it back."
    settings: &steady {temperature: 0}
  market:
    instructions: You are a market analyst.
    prompt: "Topic: {task}\n\nIn two sentences, say who would buy it and why."
    settings: *steady
  academic:
    instructions: You are a university researcher.
    prompt: "Topic: {task}\n\nIn two sentences, name the main open research question."
    settings: *steady
  editor:
    instructions: You write briefings.
    prompt: |-
      Technology: {technology}
      Market: {market}
      Research: {academic}

      Combine these notes into one short paragraph about: {task}
    settings: *steady

team:
  parallel:
    members: [technology, market, academic]
    merge: editor
    quorum: 2   # If one researcher fails, the team goes on with a warning. By default it fails.
