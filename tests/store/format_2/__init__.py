"""Stores of format 2, and the teams whose runs they hold."""
