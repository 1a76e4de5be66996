"""The defaults that a run began with, and keeps for as long as it is stored.

A run is resumed, and a finished one is read, by replaying it. A stricter default would make its team ask for
other calls than those recorded. So each run records the number of its defaults, and the code that a default
decides asks here. The runs of format 1 recorded no number, and read as 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from coterie._foundation.json_reader import JsonReader


class Defaults(NamedTuple):
    """One set of defaults. Each flag names something that a run of format 1 does, and a new run does not."""

    number: int
    """It is stored as `RunStarted.defaults`."""
    goes_on_without_members: bool = False
    """A parallel, a dispatch, a vote or a debate goes on when a member fails, unless too few are left."""
    keeps_unapproved_drafts: bool = False
    """A reflection returns its last draft unreviewed, whoever its critic is."""
    shows_task_to_all: bool = False
    """Every member is shown the task of the whole run, whatever it was handed."""
    keeps_cut_summaries: bool = False
    """A summary is used even if its token cap cut it, and a `brief` that can have no effect is accepted."""
    drops_text_beside_handoffs: bool = False
    """What an agent writes in the same reply as a handoff goes no further."""
    shares_memory_between_users: bool = False
    """A memory that names no scope uses "default", even in a run that has a `user`."""
    leaves_twins_untagged: bool = False
    """Types with the same fields, in a union, are given no tag that tells them apart."""
    reads_values_as_json: bool = False
    """A step's result is whatever its JSON gives when it is read by the return annotation."""
    labels_servers_by_command: bool = False
    """An MCP server's label, which is in the hashes of its steps, holds the arguments of its command."""
    hides_only_used_keys: bool = False
    """Its output keeps any secret, and its memory removes only keys in use before it hashes a step."""
    takes_replies_as_written: bool = False
    """A tool call or unusual reasoning in a reply's text stays there, and JSON is looked for in few forms."""
    reads_types_by_pydantic: bool = False
    """A model is shown an enum's values, and its numbers and dates are read as pydantic alone reads them."""
    runs_all_calls_at_once: bool = False
    """The tool calls of one reply run at once, even if `parallel_tool_calls` is false."""
    describes_tools_in_part: bool = False
    """A tool's schema lacks the text in `Annotated`, its docstring's sections, `*args` and `**kwargs`."""
    reads_arguments_strictly: bool = False
    """Arguments that are not of the signature's own JSON types are refused, though their meaning is clear."""
    reads_ballots_in_part: bool = False
    """A ballot of "2 1/2" may be read as 2, and ballots that `exact` takes for equal may differ."""
    leaves_double_braces: bool = False
    """`{{ topic }}` is not filled, and `{{topic}}` keeps a pair of braces around its value."""
    fails_team_tools_for_results: bool = False
    """A tool that takes a `Context` has failed if its result, such as a NumPy array, has no JSON form."""
    takes_settings_as_written: bool = False
    """Its team file has no variables and may have `null` as a text. A setting may be a mistyped number."""
    keeps_no_summaries: bool = False
    """An agent summarises a long history anew at each use, and with a memory sees only 20 messages."""
    sends_pictures_as_text: bool = False
    """A member that is handed a picture as a content part, or as a `Path`, gets its base64 or its name."""
    field_defaults: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    """The fields that had another default, by class. A team's version leaves out a field at its default."""

    def json_reader(self, annotation: Any) -> JsonReader:
        """Return the reader of what a model or a person writes as a type, in a run with these defaults."""
        return JsonReader(
            annotation, tags_twins=not self.leaves_twins_untagged, is_careful=not self.reads_types_by_pydantic
        )


CURRENT_DEFAULTS = Defaults(2)

_FORMAT_1_DEFAULTS = Defaults(
    1,
    goes_on_without_members=True,
    keeps_unapproved_drafts=True,
    shows_task_to_all=True,
    keeps_cut_summaries=True,
    drops_text_beside_handoffs=True,
    shares_memory_between_users=True,
    leaves_twins_untagged=True,
    reads_values_as_json=True,
    labels_servers_by_command=True,
    hides_only_used_keys=True,
    takes_replies_as_written=True,
    reads_types_by_pydantic=True,
    runs_all_calls_at_once=True,
    describes_tools_in_part=True,
    reads_arguments_strictly=True,
    reads_ballots_in_part=True,
    leaves_double_braces=True,
    fails_team_tools_for_results=True,
    takes_settings_as_written=True,
    keeps_no_summaries=True,
    sends_pictures_as_text=True,
    field_defaults={
        "Parallel": {"on_error": "collect", "quorum": 1},
        "Memory": {"scope": "default", "window": 20},
    },
)

DEFAULTS_BY_NUMBER = {defaults.number: defaults for defaults in (_FORMAT_1_DEFAULTS, CURRENT_DEFAULTS)}
