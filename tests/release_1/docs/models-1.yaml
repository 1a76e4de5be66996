models:
  cheap:
    name: my-model
    base_url: http://127.0.0.1:8000/v1
    api_key_env: LAB_KEY                  # no key goes to a base_url unless it is named here
    price: {input: 0.1, output: 0.4}      # dollars a million tokens
    concurrency: 4
    fallback: strong
  strong:
    provider: anthropic                   # a prefix from the table, for its address, key and quirks
    name: claude-sonnet-4-6
    requests_per_minute: 50
agents:
  drafter: {instructions: Draft a reply., model: cheap}
  reviewer: {instructions: Improve the draft., model: strong, settings: {reasoning_effort: low}}
team:
  pipeline: [drafter, reviewer]
