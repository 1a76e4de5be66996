agents:
  triage:
    instructions: Sort the customer's message.
    examples:
      - {input: I was charged twice., output: {team: billing, urgency: 3, tags: [refund]}}
    output:
      properties:
        team: [billing, technical]
        urgency: {type: integer, minimum: 1, maximum: 5}
        tags: {items: string}
