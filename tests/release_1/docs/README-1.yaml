agents:
  researcher: List three key facts, in few words.
  writer: You rewrite notes as two plain sentences.
  editor: Critique the draft in one sentence.
team:
  pipeline:
    - researcher
    - reflect: {author: writer, critic: editor, rounds: 2}
