"""A team, data and a model that the tests of batches share."""

from pathlib import Path

from coterie import Agent, ModelError
from coterie.testing import ScriptedModel

agent = Agent("shouter", "Shout.")


def rows(*texts):
    return [{"text": text} for text in texts]


def write_table(path, *texts):
    """Write a CSV file with the one column "text", and return its path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["text", *texts]), encoding="utf-8")
    return path


def shouting(*broken):
    def shout(request):
        text = request.messages[-1].text
        return ModelError("down") if text in broken else text.upper()

    return ScriptedModel(shout)
