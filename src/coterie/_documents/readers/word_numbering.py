"""The numbers that Word puts before paragraphs. A file holds only the rules for them."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from docx.oxml.ns import nsmap, qn

_ROMAN = {
    1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl",
    10: "x", 9: "ix", 5: "v", 4: "iv", 1: "i",
}  # fmt: skip
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_MAX_STYLE_DEPTH = 10
# Past this, a number is written in digits, so that a crafted file cannot ask for a million letters.
_MAX_SPELT = 4000


class _Level(NamedTuple):
    start: int
    format: str
    text: str  # Such as "%1.%2", in which each number stands for the count at that level.


class Numbering:
    """Counts a document's numbered paragraphs, which must be passed to `label` in order."""

    def __init__(self, rules: Any, styles: Any) -> None:
        self._styles = {style.get(qn("w:styleId")): style for style in styles.iter(qn("w:style"))}
        self._lists: dict[str, tuple[str, dict[int, _Level]]] = {}
        self._counts: dict[str, dict[int, int]] = {}
        if rules is None:
            return
        kinds = {kind.get(qn("w:abstractNumId")): kind for kind in rules.iter(qn("w:abstractNum"))}
        for each in rules.iter(qn("w:num")):
            kind_id = _value(each, "w:abstractNumId")
            if kind_id in kinds:
                self._add_list(each, kind_id, kinds[kind_id])

    def _add_list(self, element: Any, kind_id: str, kind: Any) -> None:
        levels = {}
        for level in [*kind.iter(qn("w:lvl")), *element.iter(qn("w:lvl"))]:
            start = int(_value(level, "w:start") or 0)
            levels[_depth(level)] = _Level(start, _value(level, "w:numFmt"), _value(level, "w:lvlText"))
        # Lists of one kind go on from each other, unless one is told to start again.
        list_id = element.get(qn("w:numId"))
        counter = kind_id
        for override in element.iter(qn("w:lvlOverride")):
            new_start = _value(override, "w:startOverride")
            if new_start and _depth(override) in levels:
                levels[_depth(override)] = levels[_depth(override)]._replace(start=int(new_start))
                counter = f"{kind_id} {list_id}"
        self._lists[list_id] = (counter, levels)

    def label(self, paragraph: Any) -> str:
        """Return the number of a paragraph with a space after it, or "" if it has none."""
        counter, levels = self._lists.get(self._setting(paragraph, "w:numId"), ("", {}))
        depth = int(self._setting(paragraph, "w:ilvl") or 0)
        if depth not in levels:
            return ""
        earlier = self._counts.get(counter, {})
        counts = {level: count for level, count in earlier.items() if level < depth}
        counts[depth] = earlier.get(depth, levels[depth].start - 1) + 1
        self._counts[counter] = counts
        if levels[depth].format == "bullet":
            return "- "

        def number(placeholder: re.Match[str]) -> str:
            level = int(placeholder[1]) - 1
            rule = levels.get(level, levels[depth])
            return _written(counts.get(level, rule.start), rule.format)

        text = re.sub(r"%(\d)", number, levels[depth].text)
        return f"{text} " if text else ""

    def _setting(self, paragraph: Any, name: str) -> str:
        """Return a setting of the paragraph, or else of its style or of those that this is based on."""
        holder = paragraph
        for _ in range(_MAX_STYLE_DEPTH):
            value = _value(holder, f"w:pPr/w:numPr/{name}")
            holder = self._styles.get(_value(holder, "w:pPr/w:pStyle") or _value(holder, "w:basedOn"))
            if value or holder is None:
                break
        return value


def _value(element: Any, path: str) -> str:
    found = element.find(path, namespaces=nsmap)
    return "" if found is None else str(found.get(qn("w:val"), ""))


def _depth(element: Any) -> int:
    return int(element.get(qn("w:ilvl"), 0))


def _written(number: int, format: str) -> str:
    text = str(number)
    if format == "none":
        return ""
    if format.endswith("Letter") and 0 < number < _MAX_SPELT:
        repeats, place = divmod(number - 1, len(_LETTERS))
        text = _LETTERS[place] * (repeats + 1)
    elif format.endswith("Roman") and 0 < number < _MAX_SPELT:
        text = ""
        for value, letters in _ROMAN.items():
            repeats, number = divmod(number, value)
            text += letters * repeats
    return text.upper() if format.startswith("upper") else text
