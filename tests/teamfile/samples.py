"""A sample team file, and a way to load one from a text."""

from pathlib import Path

from coterie import load

SAMPLE_TEAM = """\
model: lab
models:
  lab:
    api: openai-chat
    name: my-model
    base_url: http://127.0.0.1:8000/v1
    api_key_env: LAB_KEY
    price: {input: 1.0, output: 4.0}
agents:
  researcher: {instructions: List the key facts., max_tokens: 400, on_length: keep}
  writer: |
    Explain clearly → café.
    Two lines.
  editor: Critique the draft. Do not rewrite it.
team:
  pipeline:
    - researcher
    - reflect: {author: writer, critic: editor, rounds: 2}
"""


def load_yaml(content):
    """Save a text, or bytes, as t.yaml and load it."""
    if isinstance(content, str):
        content = content.encode()
    Path("t.yaml").write_bytes(content)
    return load("t.yaml")
