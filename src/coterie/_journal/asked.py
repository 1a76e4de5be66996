"""`AskedQuestions`: which question belongs to the present try at each effect."""

from __future__ import annotations

from coterie._journal.unsure_steps import EffectKey
from coterie._types.events import Question


class AskedQuestions:
    """The questions that were asked about effects which have not begun or ended since.

    Each try at a step is approved on its own, so a question is forgotten once its step has begun.
    """

    def __init__(self) -> None:
        self._by_effect: dict[EffectKey, dict[str, Question]] = {}

    def add(self, key: EffectKey, question: Question) -> None:
        self._by_effect.setdefault(key, {})[question.kind] = question

    def find(self, key: EffectKey, kind: str) -> Question | None:
        return self._by_effect.get(key, {}).get(kind)

    def forget(self, key: EffectKey) -> None:
        self._by_effect.pop(key, None)

    def clear(self) -> None:
        self._by_effect.clear()
