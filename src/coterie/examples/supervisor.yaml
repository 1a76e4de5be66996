# A report: a lead delegates to a researcher, a coder, a reviewer and a writer.
#
#   coterie run supervisor.yaml "Write a short report on binary search, with a Python example."

budget: 20 calls

agents:
  lead:
    # Any agent can have its own `model`. A strong model helps most as the lead.
    instructions: You lead a report. Get the facts first, then any code, then have the writer write it.
    must_call: [delegate]
    max_turns: 6
    settings: &steady {temperature: 0}
  researcher: {description: Finds facts., instructions: Give three short facts., settings: *steady}
  coder: {description: Writes code., instructions: Reply with short Python code alone., settings: *steady}
  reviewer: {description: Finds mistakes., instructions: Name the worst mistake in one sentence., settings: *steady}
  writer: {description: Writes the report., instructions: Write one clear paragraph., settings: *steady}

team:
  supervisor:
    lead: lead
    members: [researcher, coder, reviewer, writer]
    brief: 500                   # The lead sees a summary of any result over 500 tokens, and can fetch it all.
    escalate: {human: on_call}   # This person is asked for advice if the lead keeps repeating itself.
