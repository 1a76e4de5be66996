"""The agent and the price that the tests of budgets share."""

from coterie import Agent, Pipeline

PRICE = {"input": 1.0, "output": 4.0}
a = Agent("a", prompt="{input}")


def chain(length, agent=a):
    """Return a pipeline that makes `length` calls, one after another."""
    return Pipeline(*[agent] * length)
