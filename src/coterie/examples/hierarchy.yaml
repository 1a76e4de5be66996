# Two levels: a director plans work for a writer, and for a research team with a lead of its own.
#
#   coterie run hierarchy.yaml "Should a small bakery offer delivery?"

budget: 30 calls

agents:
  director: {instructions: You direct a short study. Use few steps and brief answers., settings: &steady {temperature: 0}}
  research_lead:
    instructions: You lead research. Answer in two sentences.
    prompt: "{input}\n\nFirst use the delegate tool to ask one member."
    max_turns: 4
    settings: *steady
  costs: {description: Estimates costs., instructions: Answer in two sentences., settings: *steady}
  customers: {description: Knows what customers want., instructions: Answer in two sentences., settings: *steady}
  writer: {description: Writes the recommendation., instructions: Answer in two sentences., settings: *steady}

team:
  supervisor:
    lead: director
    plan: true   # The lead writes a plan, which runs as a graph. If a step fails, it plans again.
    members:
      - supervisor:
          name: research
          description: Researches costs and customers.
          lead: research_lead
          members: [costs, customers]
      - writer
