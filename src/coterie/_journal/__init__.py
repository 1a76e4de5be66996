"""A run's journal: writing it, reading it back, and matching what team code asks for against it."""
