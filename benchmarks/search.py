"""How often a search by words finds the paragraph that answers a question, on XQuAD.

python -m benchmarks.search FOLDER [STORE], where FOLDER holds XQuAD's files, such as xquad.en.json.
"""

import asyncio
import json
import sys
import tempfile
import uuid
from pathlib import Path

from coterie import Files, Memory

TOP = 5


def read(path):
    """Return a file's paragraphs, and each question with the number of its paragraph."""
    paragraphs = []
    questions = []
    for article in json.loads(path.read_bytes())["data"]:
        for paragraph in article["paragraphs"]:
            questions += [(each["question"], len(paragraphs)) for each in paragraph["qas"]]
            paragraphs.append(" ".join(paragraph["context"].split()))
    return paragraphs, questions


async def search_memory(paragraphs, questions, store):
    """Return, for each question, the numbers of the paragraphs that are recalled."""
    memory = Memory(store, scope=f"xquad {uuid.uuid4()}")
    await memory.remember_all([(text, {"number": number}) for number, text in enumerate(paragraphs)])
    return [[hit.fields["number"] for hit in await memory.recall(text, TOP)] for text, _ in questions]


def search_files(paragraphs, questions):
    """Return the same from a file that has one paragraph on each line."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.txt").write_text("\n".join(paragraphs), encoding="utf-8")
        search = Files(folder).search
        reports = [search(text).split("\n")[:TOP] for text, _ in questions]
    return [[int(line.split(":")[1]) - 1 for line in lines if ":" in line] for lines in reports]


def report(label, questions, results):
    pairs = [(number, found) for (_, number), found in zip(questions, results, strict=True)]
    first = sum(found[:1] == [number] for number, found in pairs) / len(pairs)
    among = sum(number in found for number, found in pairs) / len(pairs)
    print(f"{label}: first for {first:.1%}, among the first {TOP} for {among:.1%}")


def main(folder, store=":memory:"):
    for path in sorted(Path(folder).glob("xquad.*.json")):
        paragraphs, questions = read(path)
        report(f"{path.name}, memory", questions, asyncio.run(search_memory(paragraphs, questions, store)))
        report(f"{path.name}, search_files", questions, search_files(paragraphs, questions))


if __name__ == "__main__":
    main(*sys.argv[1:])
