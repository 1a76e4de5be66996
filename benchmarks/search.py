"""How often a search finds what answers a question, on XQuAD.

python -m benchmarks.search FOLDER [STORE], where FOLDER holds XQuAD's files, such as xquad.en.json. With
COTERIE_EMBEDDINGS set to a model, such as "local", passages are also searched with that.
"""

import asyncio
import json
import os
import sys
import tempfile
import textwrap
import uuid
from pathlib import Path

from coterie import Files, Memory

TOP = 5
WIDTH = 72


def questions_and_files(path, folder, between_paragraphs="\n\n"):
    """Write each article as a hard-wrapped file. Return each question with its file and its answer."""
    folder.mkdir(exist_ok=True)
    questions = []
    for number, article in enumerate(json.loads(path.read_bytes())["data"]):
        name = f"{number}.txt"
        wrapped = [textwrap.fill(paragraph["context"], WIDTH) for paragraph in article["paragraphs"]]
        (folder / name).write_text(between_paragraphs.join(wrapped), encoding="utf-8")
        for paragraph in article["paragraphs"]:
            questions += [(each["question"], name, each["answers"][0]["text"]) for each in paragraph["qas"]]
    return questions


def squashed(text):
    return "".join(text.split())


async def share_answered(files, questions):
    """Return how often a passage of the right file holds the answer, and the most characters of five."""
    answered = 0
    longest = 0
    for question, name, answer in questions:
        hits = await files.passages(question, TOP)
        answered += any(hit.file == name and squashed(answer) in squashed(hit.text) for hit in hits)
        longest = max(longest, sum(len(f"{hit.place}: {hit.text}\n\n") for hit in hits))
    return answered / len(questions), longest


async def measure_passages(path, embeddings):
    for layout, between_paragraphs in (("blank lines between paragraphs", "\n\n"), ("no blank lines", "\n")):
        with tempfile.TemporaryDirectory() as folder:
            questions = questions_and_files(path, Path(folder), between_paragraphs)
            share, longest = await share_answered(Files(folder, embeddings=embeddings), questions)
        by = f"words and {embeddings}" if embeddings else "words"
        print(f"{path.name}, passages by {by}, {layout}: {share:.1%}, in at most {longest:,} characters")


async def measure_memory(path, store):
    paragraphs = [each for article in json.loads(path.read_bytes())["data"] for each in article["paragraphs"]]
    memory = Memory(store, scope=f"xquad {uuid.uuid4()}")
    await memory.remember_all(
        [(" ".join(each["context"].split()), {"number": n}) for n, each in enumerate(paragraphs)]
    )
    results = []
    for number, paragraph in enumerate(paragraphs):
        for each in paragraph["qas"]:
            results.append(
                (number, [hit.fields["number"] for hit in await memory.recall(each["question"], TOP)])
            )
    first = sum(found[:1] == [number] for number, found in results) / len(results)
    among = sum(number in found for number, found in results) / len(results)
    print(f"{path.name}, memory: first for {first:.1%}, among the first {TOP} for {among:.1%}")


async def main(folder, store=":memory:"):
    for path in sorted(Path(folder).glob("xquad.*.json")):
        await measure_memory(path, store)
        await measure_passages(path, None)
        if os.environ.get("COTERIE_EMBEDDINGS"):
            await measure_passages(path, os.environ["COTERIE_EMBEDDINGS"])


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
