"""Small tools that know nothing of agents: errors, JSON, text, settings and templates."""
