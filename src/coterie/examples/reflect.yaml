# A writer revises until an editor approves.
#
#   coterie run reflect.yaml "Announce that our app now works offline."

agents:
  writer: You write announcements of at most two sentences.
  editor: Approve an announcement only if it is short and says how the reader benefits.

team:
  # To review the drafts yourself, write `critic: {human: me}`.
  reflect: {author: writer, critic: editor, rounds: 2}
