"""Finding out whether a team does better than one agent, and than a vote that spends as much.

Each thing that is compared is an arm, and each row of the data is a case. `api` has `compare`, which reads
the `cases`, runs an `experiment`, and returns its `summary`. The experiment adds the `baselines` to the
user's teams. Its `jobs` run each arm on each case, and score the answer with one of the `scorers` or with the
`judge`. `shown_task` decides what the baselines and the judge may see, and `spending` what an answer cost.
"""

from coterie._evaluation.api import compare
from coterie._evaluation.results import Comparison

__all__ = ["Comparison", "compare"]
