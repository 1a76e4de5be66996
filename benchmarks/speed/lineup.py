"""Who is measured, at which versions, and on what."""

from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).parents[2]
SIZES = {"step": 200, "fan": 1000, "chunk": 2000, "cold": 1, "disk": 1000}


@dataclass(frozen=True, eq=False)
class Contender:
    name: str  # of its file and its environment
    label: str
    pins: tuple[str, ...]  # arguments to pip install
    keeps: str  # what its store is good for
    extras: tuple[str, ...] = ()  # pins that the benchmark adds, which do not count as its packages
    variables: dict[str, str] = field(default_factory=dict)
    variant: str = ""
    sizes: dict[str, int] = field(default_factory=SIZES.copy)

    @property
    def key(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    @property
    def is_peer(self):
        return self.name not in ("floor", "coterie")


RESUMES, HISTORY = "resumes a run", "history only"
FLOOR = Contender("floor", "Floor", ("aiohttp==3.14.5",), HISTORY)
COTERIE = Contender("coterie", "Coterie", ("--editable", str(ROOT)), RESUMES)
LINEUP = [
    FLOOR,
    COTERIE,
    replace(COTERIE, label="Coterie, dollar cap", variant="capped"),
    replace(COTERIE, label="Coterie, a run a turn", variant="chat", sizes={"disk": SIZES["disk"]}),
]
