"""Finding the lines in a folder's files that best match some words.

There is no index, so each search reads the files. The query's words are reduced to stems, and a line scores
for each stem that it holds. The fewer lines hold a stem, the more it is worth.
"""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter
from itertools import chain

from coterie._tools.folder import Folder

# A search returns at most this many lines.
MAX_MATCHES = 10
# It shows this many characters of a long line.
_EXCERPT_CHARS = 300
# It uses this many words of its query.
_MAX_QUERY_WORDS = 32
# It names this many of the files that it could not read.
_MAX_SKIPPED_NAMED = 5

# This matches an English ending after at least three letters.
_WORD_ENDING = re.compile(r"(?<=\w{3})(ing|ed|es|s)$")


def search_lines(folder: Folder, query: str, max_files: int) -> str:
    """Return the best lines, each as `path:line: text`, and then a note of any files that were left out."""
    ranking = _LineRanking(_stems_of(query))
    paths = folder.first_files(max_files + 1)
    skipped_paths = []
    for path in paths[:max_files]:
        try:
            # Every search reads every file, so a warning of a guessed encoding is left to `read_file`.
            text = folder.read_text(path, warn=False)
        except (ValueError, OSError):
            skipped_paths.append(path)
        else:
            ranking.add_file(path, text)

    report = ranking.best_lines() or ["Nothing matches."]
    if skipped_paths:
        report.append(_describe_skipped(skipped_paths))
    if len(paths) > max_files:
        report.append(f"[Only the first {max_files:,} files were searched.]")
    return "\n".join(report)


class _LineRanking:
    """Takes in files one at a time, and ranks their lines by the stems that they hold."""

    def __init__(self, stems: set[str]) -> None:
        self._stems = stems
        self._total_lines = 0
        self._lines_with_stem = Counter[str]()
        # Lines that hold the same stems score the same, so only the first few of each such group are kept.
        self._groups: dict[frozenset[str], list[str]] = {}

    def add_file(self, path: str, text: str) -> None:
        lines = text.split("\n")
        self._total_lines += len(lines)
        for number, line in enumerate(lines, start=1):
            folded_line = line.casefold()
            matches = [stem for stem in self._stems if stem in folded_line]
            if not matches:
                continue
            self._lines_with_stem.update(matches)
            group = self._groups.setdefault(frozenset(matches), [])
            if len(group) < MAX_MATCHES:
                group.append(f"{path}:{number}: {_excerpt(line, matches)}")

    def best_lines(self) -> list[str]:
        """Return the lines with the highest scores, best first. Of equals, the earlier one comes first."""
        best_stem_sets = heapq.nlargest(MAX_MATCHES, self._groups, key=self._score)
        lines = chain.from_iterable(self._groups[stems] for stems in best_stem_sets)
        return list(lines)[:MAX_MATCHES]

    def _score(self, stems: frozenset[str]) -> float:
        # `fsum` gives the same total in any order, and a set's order differs between processes.
        return math.fsum(self._rarity(stem) for stem in stems)

    def _rarity(self, stem: str) -> float:
        return math.log(1 + self._total_lines / self._lines_with_stem[stem])


def _stems_of(query: str) -> set[str]:
    """Return a query's words without their endings, so that each finds its other forms too."""
    query = query.casefold()
    words = re.findall(r"\w+", query)
    if not words:  # A query of symbols alone, such as "->", is looked for as it is.
        words = query.split()
    return {_WORD_ENDING.sub("", word) for word in words[:_MAX_QUERY_WORDS]}


def _excerpt(line: str, stems: list[str]) -> str:
    """Return the part of a line that lies around the longest of the stems that it holds."""
    longest_stem = max(sorted(stems), key=len)
    position = line.casefold().index(longest_stem)
    start = max(position - _EXCERPT_CHARS // 2, 0)
    return line[start : start + _EXCERPT_CHARS].strip()


def _describe_skipped(paths: list[str]) -> str:
    names = ", ".join(paths[:_MAX_SKIPPED_NAMED])
    if len(paths) > _MAX_SKIPPED_NAMED:
        names += ", ..."
    return f"[Not searched, as too large or not Unicode text: {names}]"
