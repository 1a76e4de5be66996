"""Fetching web pages and searching the web, for agents that may be talked into things by what they read."""
