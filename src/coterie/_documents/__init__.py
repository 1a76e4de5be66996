"""Pictures and documents: attaching them, reading them, searching their passages and checking quotes."""
