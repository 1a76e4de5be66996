"""What team code works with: members, their `Context`, the shared state and the bus."""
