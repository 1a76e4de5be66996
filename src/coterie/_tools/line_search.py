"""Finding the lines in a folder's files that best match some words.

There is no index, so each search reads the files. The query's terms are reduced to stems, and a line scores
for each stem that it holds. The fewer lines hold a stem, the more it is worth.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from itertools import chain

from coterie._foundation.words import fold, search_terms, without_english_ending
from coterie._tools.folder import Folder

# A search returns at most this many lines.
MAX_MATCHES = 10
# It shows this many characters of a long line.
_EXCERPT_CHARS = 300
# It uses the first terms of its query, until they have this many characters in all.
_MAX_QUERY_CHARACTERS = 300
# It finds a match's place in a line to within this many characters, if folding has changed the line's length.
_FOLDING_STEP = 50
# It names this many of the files that it could not read.
_MAX_SKIPPED_NAMED = 5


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
            folded_line = fold(line)
            matches = [stem for stem in self._stems if stem in folded_line]
            if not matches:
                continue
            self._lines_with_stem.update(matches)
            group = self._groups.setdefault(frozenset(matches), [])
            if len(group) < MAX_MATCHES:
                group.append(f"{path}:{number}: {_excerpt(line, folded_line, matches)}")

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
    """Return a query's terms without their endings, so that each finds its other forms too."""
    terms = search_terms(query, keep_underscores=True)
    if not terms:  # A query of symbols alone, such as "->", is looked for as it is.
        terms = fold(query).split()
    stems = set()
    length = 0
    for term in terms:
        stems.add(without_english_ending(term))
        length += len(term)
        if length >= _MAX_QUERY_CHARACTERS:
            break
    return stems


def _excerpt(line: str, folded_line: str, stems: list[str]) -> str:
    """Return the part of a line that lies around the longest of the stems that it holds."""
    longest_stem = max(sorted(stems), key=len)
    position = folded_line.index(longest_stem)
    if len(folded_line) != len(line):
        position = _position_before_folding(line, position)
    start = max(position - _EXCERPT_CHARS // 2, 0)
    return line[start : start + _EXCERPT_CHARS].strip()


def _position_before_folding(line: str, folded_position: int) -> int:
    """Return about where in a line a character of its folded form came from."""
    for start in range(0, len(line), _FOLDING_STEP):
        folded_position -= len(fold(line[start : start + _FOLDING_STEP]))
        if folded_position < 0:
            return start + _FOLDING_STEP // 2
    return len(line)


def _describe_skipped(paths: list[str]) -> str:
    names = ", ".join(paths[:_MAX_SKIPPED_NAMED])
    if len(paths) > _MAX_SKIPPED_NAMED:
        names += ", ..."
    return f"[Not searched, as too large or not Unicode text: {names}]"
