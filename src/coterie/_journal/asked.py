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
        self._keys: dict[str, EffectKey] = {}

    def add(self, key: EffectKey, question: Question) -> None:
        self._by_effect.setdefault(key, {})[question.kind] = question
        self._keys[question.id] = key

    def key_of(self, id: str) -> EffectKey | None:
        """Return the effect that a question is about, or None if a changed team has not come to it yet."""
        return self._keys.get(id)

    def all_at(self, key: EffectKey) -> list[Question]:
        return list(self._by_effect.get(key, {}).values())

    def find(self, key: EffectKey, kind: str) -> Question | None:
        return self._by_effect.get(key, {}).get(kind)

    def forget(self, key: EffectKey) -> None:
        self._by_effect.pop(key, None)

    def clear(self) -> None:
        self._by_effect.clear()
        self._keys.clear()
