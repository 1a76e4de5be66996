model: lab                  # a model string, or a name from `models`
budget: $0.50
models:
  lab:
    name: my-model
    base_url: http://127.0.0.1:8000/v1
    api_key_env: LAB_KEY    # the variable's name, never the key
    price: {input: 1.0, output: 4.0}
agents:
  researcher: {instructions: List the key facts., tools: ["tools.py:search"], max_tokens: 400}
  writer: Explain clearly.  # short for {instructions: ...}
  editor: Critique the draft. Do not rewrite it.
team:
  pipeline:                 # a list is short for {members: [...]}
    - researcher
    - reflect: {author: writer, critic: editor, rounds: 2}
