# A crisis exercise: four personas at a round table, each seeing the last three messages.
#
#   coterie run round_table.yaml "Ransomware has locked our customer database."

agents:
  leadership:
    instructions: You are the chief executive. State one decision, in one or two sentences.
    max_tokens: &short 90
    on_length: keep   # A reply that is too long is cut off and kept, and the trace says so.
  communication:
    instructions: You lead communications. Say whom to tell and what, in one or two sentences.
    max_tokens: *short
    on_length: keep
  technology:
    instructions: You lead IT. Name one step to restore the systems, in one or two sentences.
    max_tokens: *short
    on_length: keep
  security:
    instructions: You lead security. Name one step to contain the attack, in one or two sentences.
    max_tokens: *short
    on_length: keep

team:
  round_table:   # Add `summary: AGENT` to get a conclusion in place of the transcript.
    members: [leadership, communication, technology, security]
    opening: This is an exercise. It is 09:00, and the incident began an hour ago.
    rounds: 2
    window: 3
