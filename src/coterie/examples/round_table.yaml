# A crisis exercise: four personas at a round table, each seeing the last three messages.
#
#   coterie run round_table.yaml "Ransomware has locked our customer database."

agents:
  leadership:
    instructions: You are the chief executive. State one decision.
    prompt: &briefly "{input} Say it in one short sentence."   # A small model heeds what comes last.
    settings: &steady {temperature: 0}
  communication:
    instructions: You lead communications. Say whom to tell and what.
    prompt: *briefly
    settings: *steady
  technology:
    instructions: You lead IT. Name one step to restore the systems.
    prompt: *briefly
    settings: *steady
  security:
    instructions: You lead security. Name one step to contain the attack.
    prompt: *briefly
    settings: *steady

team:
  round_table:   # Add `summary: AGENT` to get a conclusion in place of the transcript.
    members: [leadership, communication, technology, security]
    opening: This is an exercise. It is 09:00, and the incident began an hour ago.
    rounds: 2
    window: 3
