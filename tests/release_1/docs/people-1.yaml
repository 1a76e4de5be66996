agents:
  writer: Write a product announcement.
team:
  reflect:
    author: writer
    critic: {human: on_call}
