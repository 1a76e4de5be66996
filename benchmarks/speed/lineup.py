"""Who is measured, at which versions, and on what."""

from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).parents[2]
SIZES = {"step": 200, "fan": 1000, "chunk": 2000, "cold": 1, "disk": 1000}
# The peers do not run these. The size of a result is in KB.
OWN_SIZES = {"result": 5000, "runs": 1000, "chat": 100, "appends": 200, "rows": 1000}


@dataclass(frozen=True, eq=False)
class Contender:
    """A framework, in one configuration."""

    name: str  # This names its file in `contenders`, and its environment.
    label: str
    pins: tuple[str, ...]  # These are the arguments to `pip install`.
    keeps: str  # This says what its store is good for.
    extras: tuple[str, ...] = ()  # The benchmark adds these pins, so they do not count as its packages.
    variables: dict[str, str] = field(default_factory=dict)
    variant: str = ""
    sizes: dict[str, int] = field(default_factory=SIZES.copy)

    @property
    def key(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    @property
    def is_peer(self):
        return self.name not in ("floor", "coterie")


RESUMES = "resumes a run"
HISTORY = "history only"
FLOOR = Contender(
    "floor", "Floor", ("aiohttp==3.14.5",), HISTORY, sizes=SIZES | {"result": OWN_SIZES["result"]}
)
COTERIE = Contender("coterie", "Coterie", ("--editable", str(ROOT)), RESUMES, sizes=SIZES | OWN_SIZES)
SDK = "openai==3.76.1"
AIOHTTP = "openai[aiohttp]"
LANGGRAPH = Contender(
    "langgraph",
    "LangGraph",
    ("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2", "langchain-openai==1.8.11", SDK),
    RESUMES,
    extras=(AIOHTTP,),
    variables={"LANGSMITH_TRACING": "false"},
)
LINEUP = [
    FLOOR,
    replace(FLOOR, label="Floor, reserving", variant="reserving", sizes={"step": SIZES["step"]}),
    COTERIE,
    replace(
        COTERIE,
        label="Coterie, no price or cap",
        variant="plain",
        sizes={"step": 200, "fan": 1000, "cold": 1},
    ),
    replace(COTERIE, label="Coterie, text in a list", variant="list", sizes={"disk": SIZES["disk"]}),
    replace(COTERIE, label="Coterie, text in objects", variant="object", sizes={"disk": SIZES["disk"]}),
    replace(COTERIE, label="Coterie, a run a turn", variant="chat", sizes={"disk": SIZES["disk"]}),
    LANGGRAPH,
    replace(LANGGRAPH, label="LangGraph, delta channel", variant="delta", sizes={"disk": SIZES["disk"]}),
    Contender(
        "agent_framework",
        "Agent Framework",
        ("agent-framework-core==1.26.0", "agent-framework-openai==1.18.2", SDK),
        RESUMES,
        extras=(AIOHTTP,),
        variables={"ENABLE_INSTRUMENTATION": "false", "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true"},
    ),
    Contender(
        "openai_agents",
        "OpenAI Agents",
        ("openai-agents==0.28.0", SDK),
        HISTORY,
        extras=(AIOHTTP,),
        variables={"OPENAI_AGENTS_DISABLE_TRACING": "true"},
    ),
    Contender(
        "pydantic_ai",
        "Pydantic AI",
        ("pydantic-ai-slim[openai]==2.82.0", SDK),
        RESUMES,
        extras=(AIOHTTP, "pydantic-ai-slim[dbos]", "dbos==3.9.0"),
        variables={"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"},
    ),
    Contender(
        "crewai",
        "CrewAI",
        ("crewai==1.15.44",),
        RESUMES,
        variables={
            "CREWAI_DISABLE_TELEMETRY": "true",
            "CREWAI_DISABLE_TRACKING": "true",
            "CREWAI_DISABLE_VERSION_CHECK": "true",
            "CREWAI_TRACING_ENABLED": "false",
            "OTEL_SDK_DISABLED": "true",
        },
        sizes=SIZES | {"disk": 200},
    ),
]
