"""A run's own copy of a folder: its record in the store, the commands that run in it, and its way back."""
