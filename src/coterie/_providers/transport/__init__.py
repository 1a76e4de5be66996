"""HTTP to a model's server: `limiter` waits for room, `http` sends, and `stream` reads the response."""
