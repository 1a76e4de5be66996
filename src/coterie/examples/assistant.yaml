# An assistant that remembers each user from one run to the next.
#
#   coterie run assistant.yaml "My dog is called Biscuit." --set user=u1
#   coterie run assistant.yaml "What is my dog called?" --set user=u1
#   coterie memory

agents:
  assistant:
    instructions: You are a personal assistant. Answer in one sentence, using your memory where it helps.
    # Each user has a separate memory. With the `memory` extra, {embeddings: local} recalls by meaning.
    memory: true
    settings: {temperature: 0}
