"""The events of a run. The journal stores them, `stream` yields them, and every view is made from them.

A replay feeds the outcomes (`Replied`, `StepEnded` and `TimerFired`) and `Worded` back to team code. Stored
runs hold each event's `type` and the names of its fields, and leave out a field that has its default, so none
of those may change.
"""

from coterie._types.events.attachments import Attached
from coterie._types.events.calls import (
    CANCELLED,
    EMBEDDINGS_AGENT,
    PROCESS_DIED,
    Abandoned,
    Charged,
    Embedded,
    Replied,
    Reserved,
    Text,
)
from coterie._types.events.changes import Matched, TeamChanged
from coterie._types.events.lifecycle import Heartbeat, RunEnded, RunResumed, RunStarted, Status
from coterie._types.events.remarks import (
    Carried,
    ChatNote,
    ChatNoteKind,
    MemberEnded,
    MemberStarted,
    Note,
    Untrusted,
    Worded,
)
from coterie._types.events.steps import Answered, Question, StepEnded, StepStarted, TimerFired, ended_by
from coterie._types.failure import Failure

__all__ = [
    "CANCELLED",
    "EMBEDDINGS_AGENT",
    "PROCESS_DIED",
    "UNSTREAMED",
    "Abandoned",
    "Answered",
    "Attached",
    "Billed",
    "Carried",
    "Charged",
    "ChatNote",
    "ChatNoteKind",
    "Embedded",
    "Event",
    "Failure",
    "Heartbeat",
    "Matched",
    "MemberEnded",
    "MemberStarted",
    "Note",
    "Outcome",
    "Progress",
    "Question",
    "Remark",
    "Replied",
    "Report",
    "Reserved",
    "RunEnded",
    "RunResumed",
    "RunStarted",
    "Status",
    "StepEnded",
    "StepStarted",
    "TeamChanged",
    "Text",
    "TimerFired",
    "Untrusted",
    "Worded",
    "ended_by",
]

# An outcome is the result of something that team code awaited.
Outcome = Replied | StepEnded | TimerFired

# A remark is what team code says about itself.
Remark = MemberStarted | MemberEnded | Note | Carried | ChatNote | Untrusted | Worded

# Team code also tells the stream of text that has passed its checks, or is taken back. That is not stored.
Report = Remark | Text | Abandoned

# Each of these has a `usage`, and settles the reservation at its path.
Billed = Replied | Abandoned | Embedded | Charged

# These tell of work that has no outcome yet.
Progress = Text | Heartbeat | Reserved | Abandoned | Embedded | Charged | Question | Answered | StepStarted

Event = RunStarted | RunResumed | RunEnded | TeamChanged | Matched | Attached | Remark | Progress | Outcome
"""Any event of a run. Tell them apart by `event.type`, which also narrows the class for a type checker."""

# Events of these types are stored, but `stream` does not yield them.
UNSTREAMED = (Heartbeat.type, Worded.type, ChatNote.type, Matched.type, Attached.type)
