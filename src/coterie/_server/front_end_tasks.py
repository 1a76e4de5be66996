"""Answering the requests that Open WebUI makes for itself, without running a team.

After each message it asks the chat's model for a title, tags and follow-up questions, and for search queries
and completions where those are turned on. A team would spend a run on each, and might use its tools on them.
"""

from __future__ import annotations

import re
import textwrap

from coterie._foundation.jsonvalue import to_json_text

_TITLE_WIDTH = 48
_FIRST_MESSAGE = re.compile(r"<chat_history>\s*(?:USER: )?(?P<text>.*)")

# Each prompt is known by its first line. The value is the reply that leaves that feature empty.
_TITLE_PROMPT = re.compile(r"Generate a concise\b.{0,40}\btitle\b")
_EMPTY_REPLIES: dict[str, dict[str, object]] = {
    r"Generate \S+ broad tags\b": {"tags": []},
    r"Suggest \S+ relevant follow-up questions\b": {"follow_ups": []},
    r"Analyze the chat history to determine the necessity of generating search queries\b": {"queries": []},
    r"You are an autocompletion system\b": {"text": ""},
}


def reply_to_front_end(prompt: str) -> str | None:
    """Return the reply to one of Open WebUI's default task prompts, or None if this is no such prompt."""
    heading, _, task = prompt.lstrip().partition("\n")
    history = _FIRST_MESSAGE.search(task) if heading.rstrip() == "### Task:" else None
    if history is None:
        return None
    if _TITLE_PROMPT.match(task):
        words = history["text"][: 10 * _TITLE_WIDTH]
        title = textwrap.shorten(words, _TITLE_WIDTH, placeholder="") or words[:_TITLE_WIDTH]
        return to_json_text({"title": title})
    for pattern, reply in _EMPTY_REPLIES.items():
        if re.match(pattern, task):
            return to_json_text(reply)
    return None
