agents:
  assistant:
    instructions: You are a personal assistant.
    memory: {scope: "{user}", tokens: 500}
    tools: [memory]   # optional: lets it search, take notes and learn facts itself
