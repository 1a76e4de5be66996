"""Finding a cheaper team that is as good as the user's, or a better one.

`api` has `tune`. It sets some rows aside, and has `search` go through the team's agents in turn. For each,
`race` tries `candidates`: other models, and for the agent that answers, cascades and votes. Those are worked
out from single runs, which `trials` makes and remembers. `paired` has the test. `tuned_team` and `tuned_file`
build what was chosen, and `results` and `report` say what was found.
"""

from coterie._tuning.api import tune
from coterie._tuning.results import Tuning

__all__ = ["Tuning", "tune"]
