"""The plain data that the other layers pass to each other, and the interfaces of providers."""
