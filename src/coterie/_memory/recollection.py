"""Choosing the facts and episodes that a model is shown, and writing them as the lines of a list."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from coterie._foundation.redaction import redact
from coterie._foundation.words import fold, search_terms, without_english_ending
from coterie._memory.scoped import MemoryScope
from coterie._store.memories import MemoryRecord
from coterie._types.prompts import Prompt

EPISODE = Prompt("memory.episode", "Asked: {task}\nAnswered: {answer}")
MORE_FACTS = Prompt(
    "memory.more_facts",
    "Facts that your memory has and that are not shown here: {count}. "
    "To see one, call `{tool}` with a few words that it would have.",
)
MORE_FACTS_WITHOUT_TOOL = Prompt(
    "memory.more_facts_without_tool",
    "Facts that your memory has and that are not shown here: {count}. You are shown those that share words "
    "with the request, so if you need another, ask for a request that names it.",
)

_INPUT_OF_EPISODE = re.compile(r"Asked: (.*?)\nAnswered: ", re.DOTALL)

BULLET = "- "
CUT_MARK = " [...]"
# A line is not cut to fewer bytes than this, since less of it would say nothing.
_MIN_CUT_BYTES = 80
_NEWLINE_BYTES = 1
# A search that has found too few different episodes is made again, for this many times as many.
_WIDENING = 8


@dataclass(frozen=True, slots=True)
class MoreFacts:
    """It follows the lines of a recollection that had no room for this many facts."""

    count: int


def as_list_text(recollection: Sequence[str | MoreFacts], tool_name: str | None) -> str:
    """Return what `operations.recollect` gave as a text for a model. `tool_name` is its tool to recall."""
    lines = []
    for entry in recollection:
        if isinstance(entry, str):
            lines.append(entry)
        elif tool_name:
            lines.append(MORE_FACTS(count=entry.count, tool=tool_name))
        else:
            lines.append(MORE_FACTS_WITHOUT_TOOL(count=entry.count))
    return "\n".join(lines)


# Choosing


async def different_episodes(scope: MemoryScope, query: str, k: int) -> list[MemoryRecord]:
    """Return the `k` episodes that are most like a query. Those that differ only in spacing count once.

    Of the answers to one input, the newest counts as the match, unless an older one has more of the query's
    words. The others get only the places that no other episode takes.
    """
    limit = k * _WIDENING
    while True:
        found = await scope.search(query, limit)
        groups: dict[str | bytes, list[MemoryRecord]] = {}
        for episode in found:
            groups.setdefault(_input_of(episode) or _bullet_line(episode.text), []).append(episode)
        if len(groups) >= k or len(found) < limit:
            break
        limit *= _WIDENING

    query_stems = _stems_of(query)

    def preference(episode: MemoryRecord) -> tuple[int, float, int]:
        # A comparison's own episodes have negative ids, which fall as they are added.
        return len(query_stems & _stems_of(episode.text)), episode.time, abs(episode.id)

    matches = []
    spares = []
    for group in list(groups.values())[:k]:
        best, *others = sorted(group, key=preference, reverse=True)
        matches.append(best)
        spares += others
    chosen: dict[bytes, MemoryRecord] = {}
    for episode in [*matches, *spares]:
        chosen.setdefault(_bullet_line(episode.text), episode)
    return list(chosen.values())[:k]


def _input_of(episode: MemoryRecord) -> str:
    """Return what an agent was asked, without case, accents and punctuation. A note has no input."""
    asked = _INPUT_OF_EPISODE.match(episode.text)
    if not asked:
        return ""
    characters = [character for character in fold(asked[1]) if unicodedata.category(character)[0] != "P"]
    return " ".join("".join(characters).split())


def lines_that_fit(
    facts: list[MemoryRecord], episodes: list[MemoryRecord], query: str, max_bytes: int
) -> list[tuple[MemoryRecord, str]]:
    """Return the records that there is room for, each with its line.

    Facts come first, but leave up to half of the room to the episodes. An episode that does not fit is cut. A
    fact that does not fit is left out, unless it is the best match and the query has its key.
    """
    episode_bytes = sum(len(BULLET) + len(episode.text.encode()) + _NEWLINE_BYTES for episode in episodes)
    reserved_for_episodes = min(max_bytes // 2, episode_bytes)
    query_stems = _stems_of(query)
    ranked_facts = _most_relevant_first(facts, query_stems)

    bytes_left = max_bytes
    fitted = []
    for record in [*ranked_facts, *episodes]:
        room = bytes_left - _NEWLINE_BYTES
        if record.key is None:
            line = _line_within(record.text, room, may_cut=True)
        else:
            is_asked_for = record is ranked_facts[0] and _stems_of(record.key) <= query_stems
            line = _line_within(_fact_text(record), room - reserved_for_episodes, may_cut=is_asked_for)
        if line is not None:
            fitted.append((record, line.decode(errors="ignore")))  # A cut may have split a character.
            bytes_left -= len(line) + _NEWLINE_BYTES
    return fitted


def _most_relevant_first(facts: list[MemoryRecord], query_stems: set[str]) -> list[MemoryRecord]:
    """Return facts by the words that they share with a query, of which rare ones count for more.

    Those that tie keep their order.
    """
    shared = {fact.key: query_stems & _stems_of(_fact_text(fact)) for fact in facts}
    facts_with_stem = Counter(stem for stems in shared.values() for stem in stems)

    def score(fact: MemoryRecord) -> float:
        return math.fsum(1 / facts_with_stem[stem] for stem in shared[fact.key])

    return sorted(facts, key=score, reverse=True)


def _stems_of(text: str) -> set[str]:
    return {without_english_ending(term) for term in search_terms(text)}


# Writing lines, and knowing them again


class RecalledLines:
    """The lines, whole or cut, that `lines_that_fit` could give for some records."""

    def __init__(self, records: Iterable[MemoryRecord]) -> None:
        texts = [record.text if record.key is None else _fact_text(record) for record in records]
        self._sorted_lines = sorted(redact(_bullet_line(text).decode()) for text in texts)

    def __contains__(self, line: str) -> bool:
        line = redact(line)
        if line.endswith(CUT_MARK):
            beginning = line.removesuffix(CUT_MARK)
            return self._first_from(beginning).startswith(beginning)
        return self._first_from(line) == line

    def _first_from(self, text: str) -> str:
        index = bisect_left(self._sorted_lines, text)
        return self._sorted_lines[index] if index < len(self._sorted_lines) else ""


def _fact_text(fact: MemoryRecord) -> str:
    """Return a fact's key and value. A text is shown bare, and any other value as JSON."""
    value = json.loads(fact.text)
    value_text = value if isinstance(value, str) else fact.text
    return f"{fact.key}: {value_text}"


def _line_within(text: str, max_bytes: int, *, may_cut: bool) -> bytes | None:
    """Return a text's line, cut if need be and allowed, or None if too little of it fits."""
    line = _bullet_line(text)
    if len(line) <= max_bytes:
        return line
    if not may_cut or max_bytes < _MIN_CUT_BYTES:
        return None
    return line[: max_bytes - len(CUT_MARK)] + CUT_MARK.encode()


def _bullet_line(text: str) -> bytes:
    """Return a text as one line of a list, in UTF-8."""
    return (BULLET + " ".join(text.split())).encode()
