"""Setting team code up to run against a record: its models, its checks and its kernel."""

from __future__ import annotations

from typing import Any

from coterie._kernel import Ending, Kernel
from coterie._providers import ProviderRegistry
from coterie._runtime.driver import Driver
from coterie._runtime.past import Past
from coterie._runtime.world import World
from coterie._team.context import Context
from coterie._team.member import CheckScope, Member
from coterie._team.run_state import RunState
from coterie._teamfile import TeamFile
from coterie._types.budget import Budget
from coterie._types.events import Event, RunStarted
from coterie._types.model import ModelChoice
from coterie._types.prompts import current_wording
from coterie._types.taint import set_taint


class Cast:
    """A team on one run's task. Raises `ConfigError` for the mistakes that show before any call."""

    def __init__(
        self,
        team: Member[Any],
        task: Any,
        model: ModelChoice | None,
        started: RunStarted,
        catalog: ProviderRegistry | None = None,
    ) -> None:
        self.catalog = catalog or make_catalog(team, started.default_model)
        self.catalog.provider(model)
        # At the top, a file's budget is the run's, which pauses it, and not a member's, which fails it.
        self._team = team.model_copy(update={"budget": None}) if isinstance(team, TeamFile) else team
        self._task = started.task if isinstance(task, str) else task
        self._model, self._started = model, started
        self._scope = CheckScope(started.values, model)
        self._scope.check(self._team)

    def check_models(self, *budgets: Budget | None) -> None:
        in_dollars = any(budget and budget.dollars for budget in budgets)
        for choice, priced in self._scope.models:
            self.catalog.check(self.catalog.provider(choice), priced=priced or in_dollars)

    def check_prices(self, *budgets: Budget | None) -> None:
        """As much as can be checked on a host that has no keys."""
        for choice, priced in self._scope.models:
            if priced or any(budget and budget.dollars for budget in budgets):
                self.catalog.check_price(self.catalog.provider(choice))

    def driver(self, past: Past, world: World | None, opening: list[Event]) -> Driver:
        self._kernel = Kernel(self._started.at)  # type: ignore[abstract]
        driver = Driver(self._kernel, self.catalog, past, world, self._started.fork)
        driver.held, self._wording = opening, past.wording
        return driver

    async def play(self, driver: Driver) -> Ending:
        shared = RunState(
            self._kernel,
            self._started,
            self._task,
            self._model,
            driver.remark,
            self._scope.members,
            self._wording,
        )
        root = Context(shared, self._kernel.root, self._started.history)

        async def main() -> Any:
            set_taint(shared.trust)
            current_wording.set(shared.word)
            return await root.run(self._team, self._task)

        return await driver.drive(main)


def make_catalog(team: Member[Any], default: str) -> ProviderRegistry:
    return ProviderRegistry(default, team.models if isinstance(team, TeamFile) else {})
