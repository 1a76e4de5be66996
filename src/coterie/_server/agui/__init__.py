"""Serving each team by AG-UI, the protocol between an agent and a chat front end.

A thread is a chat of its caller, a user's message is a turn, and a turn that waits is an interrupt. `api`
leads through a request. `thread` finds its new message, `interrupts` translates questions and answers, and
`events` writes the events.
"""
