"""Real models' recorded answers to public questions, for the tests and the benchmark of `tune`."""

import gzip
import json
import random
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from coterie._tuning.candidates import OWN, UNCHANGED, Answer
from coterie._tuning.race import Goal, Race
from tests.support.model_server import Say, prompt

# Each set's reference model, and how many of its rows steer a search.
SETS = {
    "gsm8k": ("claude-3.5-sonnet", 300),
    "math500": ("qwen3-30b-a3b-thinking-2507", 200),
    "mmlu_pro": ("gemini-1.5-pro", 300),
    "crux_samples": ("gpt-4-0613+cot", 300),
}


class Figures(NamedTuple):
    """Means over splits. `broken` is the share more than 2 points down, and `passes` the search's cost."""

    cost: float
    points: float
    broken: float
    kept: float
    passes: float
    as_predicted: float  # The share in which the bill for the other rows is within 15% of what these cost.


def read_set(data, name):
    folder = Path(data, "model_answers")
    with gzip.open(folder / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return list(map(json.loads, lines)), json.loads((folder / "prices.json").read_bytes())


async def search_splits(data, name, splits, steering=None):
    """Race on random rows, and measure the winner on the others."""
    rows, prices = read_set(data, name)
    reference, usual_steering = SETS[name]
    steering = steering or usual_steering
    results = [await _search_one(rows, prices, reference, steering, seed) for seed in range(splits)]
    return Figures(*map(fmean, zip(*results, strict=True)))


async def _search_one(rows, prices, reference, steering, seed):
    chance = random.Random(seed)
    rows = chance.sample(rows, min(len(rows), 3000))
    first_samples = [chance.randrange(1000) for _ in rows]
    bought = {}

    async def ask(row, model, sample):
        if (row, model, sample) not in bought:
            name = reference if model == OWN else model
            samples = rows[row]["answers"][name]
            text, *tokens = samples[(first_samples[row] + sample) % len(samples)]
            cost = sum(
                count * price for count, price in zip(tokens, prices[name.removesuffix("+cot")], strict=True)
            )
            bought[row, model, sample] = Answer(text or None, float(text == rows[row]["expected"]), cost)
        return bought[row, model, sample]

    async def outcomes(candidate, numbers):
        return [await candidate.outcome(lambda *sample, row=row: ask(row, *sample)) for row in numbers]

    own = await outcomes(UNCHANGED, range(steering))
    race = Race(ask, own, Goal("cost", 0.02), may_combine=True, concurrency=1)
    winner = (await race.run([name for name in rows[0]["answers"] if name != reference])).candidate
    passes = sum(answer.cost for answer in bought.values()) / sum(each.cost for each in own)

    before, after = [await outcomes(each, range(steering, len(rows))) for each in (UNCHANGED, winner)]
    points = 100 * (fmean(each.score for each in after) - fmean(each.score for each in before))
    cost = sum(each.cost for each in after) / sum(each.cost for each in before)
    seen = steering // 3  # So many more rows are set aside by default.
    predicted = fmean(each.cost for each in [*await outcomes(winner, range(steering)), *after[:seen]])
    bill = fmean(each.cost for each in after[seen:])
    return Figures(cost, points, points < -2, winner == UNCHANGED, passes, abs(bill / predicted - 1) <= 0.15)


def serve_answers(server, rows):
    by_question = {row["question"]: row["answers"] for row in rows}

    def answer(body):
        [[text, input_tokens, output_tokens]] = by_question[prompt(body)][body["model"]]
        return Say(
            f"The answer is {text}", usage={"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
        )

    server.says(answer)


def team_file(url, rows, prices, reference):
    """Return a team of one agent, with each of a set's models at an address."""
    lines = ["# Answers the questions.", "models:"]
    for name in rows[0]["answers"]:
        price = f"{{input: {prices[name][0]}, output: {prices[name][1]}}}"
        lines.append(f"  {name}: {{provider: openai-chat, name: {name}, base_url: '{url}', price: {price}}}")
    lines += [
        "agents:",
        "  solver:",
        "    instructions: Solve it.  # Keep this short.",
        f"    model: {reference}",
    ]
    return "\n".join([*lines, "    max_tokens: 2000", ""])
