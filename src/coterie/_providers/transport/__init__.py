"""HTTP to a model's server: connections, streams and rate limits."""
