"""Deciding which addresses can carry no data out of a run. This is team code, so a replay decides alike.

A page may tell a model to fetch an address with a secret written into it. An address is safe if the model
cannot have composed it: the user gave it, or it was a link before any model of the run had written it.
"""

from __future__ import annotations

from collections.abc import Sequence

from coterie._foundation.jsonvalue import as_text
from coterie._team.run_state import RunState
from coterie._webpages.addresses import is_on_hosts, is_written_in, links_in, loosely, parse_address


def is_safe(run: RunState, address: str, allow: Sequence[str]) -> bool:
    try:
        url = parse_address(address)
    except ValueError:
        return True  # Nothing will be sent, so nobody need be asked.
    if is_on_hosts(url, allow) or str(url) in run.web.safe:
        return True
    if run.is_started_by_step:  # A model may have written its task.
        return False
    if not (run.history or run.web.written or run.web.unread_replies):  # Only team code can have written it.
        return True
    given = [run.task, run.values, *(message.text for message in run.history if message.role == "user")]
    return any(str(url) in links_in(as_text(each)) for each in given)


def learn_links(run: RunState, text: str) -> None:
    """Take the links in a page or in a search's results as safe, unless a model has written them already."""
    web = run.web
    for reply in web.unread_replies:
        web.written += loosely("\n".join(["", reply.text, *(call.arguments for call in reply.calls)]))
    web.unread_replies.clear()
    web.safe.update(link for link in links_in(text) if not is_written_in(web.written, link))
