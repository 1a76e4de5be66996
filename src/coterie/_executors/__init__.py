"""Carrying out effects: calling a model, running a step, asking a question and waiting for a timer."""
