"""`Agent` and `Human`, and the loop between a model and its tools."""
