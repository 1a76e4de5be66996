"""A team, data and a model that the tests of batches share."""

from coterie import Agent, ModelError
from coterie.testing import ScriptedModel

agent = Agent("shouter", "Shout.")


def rows(*texts):
    return [{"text": text} for text in texts]


def shouting(*broken):
    def shout(request):
        text = request.messages[-1].text
        return ModelError("down") if text in broken else text.upper()

    return ScriptedModel(shout)
