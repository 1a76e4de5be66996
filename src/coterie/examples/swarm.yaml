# Customer support: triage hands each message to billing, technical support or a person.
#
#   coterie run swarm.yaml "I was charged twice this month."
#   coterie chat swarm.yaml

agents:
  triage:
    instructions: You route customer messages.
    prompt: "{task}"
    # An answer that is a member's name is a handoff. Small models do this far better than calling a tool.
    output: [billing, technical, person]
    examples:
      - {input: Why is my invoice higher than usual?, output: billing}
      - {input: The app crashes when I open it., output: technical}
      - {input: Let me talk to a real human being., output: person}
      - {input: I cannot log in to my account., output: technical}
      - {input: I would like my money back., output: billing}
      - {input: I want to complain to your manager., output: person}
    settings: &steady {temperature: 0}
  billing:
    description: Charges, invoices and refunds.
    instructions: You are billing support. In two sentences, tell the customer what to send us or do next.
    settings: *steady
  technical:
    description: Errors, crashes and logging in.
    instructions: You are technical support. Give the customer their next step, in two sentences.
    settings: *steady

team:
  swarm:
    members: [triage, billing, technical, {human: {name: person, description: A member of staff.}}]
    handoffs:   # With a stronger model, allow more handoffs, such as `billing: [technical, person]`.
      triage: [billing, technical, person]
