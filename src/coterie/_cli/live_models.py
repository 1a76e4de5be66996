"""`coterie check --live`: call each of a team's models, and say what it was seen to do."""

from __future__ import annotations

import time
from collections.abc import Iterable

from coterie._cli.batch_progress import format_spending
from coterie._cli.output import format_count, print_message, print_output
from coterie._foundation.errors import ConfigError
from coterie._foundation.usage import Usage
from coterie._providers import ProviderRegistry
from coterie._providers.live_check import ABILITIES, AGENT_NAME, Findings, check_live, requests_for
from coterie._runtime import worst_case_of
from coterie._store import open_store
from coterie._store.ledger import add_outside_a_run
from coterie._store.ledger_entries import Amounts, Entry, Spender
from coterie._trace.formatting import format_dollars
from coterie._types.accounts import day_of
from coterie._types.bound_provider import BoundProvider
from coterie._types.model import ModelChoice


def distinct_models(registry: ProviderRegistry, choices: Iterable[ModelChoice | None]) -> list[BoundProvider]:
    """Return the provider of each model and each fallback, once. Raise `ConfigError` if one has no key."""
    found: dict[tuple[str, str], BoundProvider] = {}
    for choice in choices:
        provider: BoundProvider | None = registry.provider(choice)
        while provider:
            registry.check(provider)
            found.setdefault((provider.label, provider.server_name(provider.settings)), provider)
            provider = provider.fallback
    return list(found.values())


async def check_live_models(
    providers: list[BoundProvider], registry: ProviderRegistry, store_name: str | None
) -> bool:
    """Check each model, and return whether all did everything."""
    if not providers:
        raise ConfigError(
            "This team names no model that can be seen without running it. Name one with --model."
        )
    try:
        _announce(providers)
        has_passed = True
        spent = Usage()
        for provider in providers:
            findings = await check_live(provider)
            bills = [usage or worst_case_of(request, provider) for request, usage in findings.bills]
            spent = sum(bills, spent)
            _print_findings(provider, findings)
            await _add_to_ledger(provider, bills, store_name)
            has_passed = has_passed and not findings.problems
    finally:
        await registry.close()
    print_message(f"The check used {'about ' if spent.estimated else ''}{format_spending(spent)}.")
    return has_passed


def _announce(providers: list[BoundProvider]) -> None:
    bounds = {
        provider: sum((worst_case_of(request, provider) for request in requests_for(provider)), Usage())
        for provider in providers
    }
    calls = format_count(sum(bound.calls for bound in bounds.values()), "call")
    tokens = format_count(sum(bound.tokens for bound in bounds.values()), "token")
    dollars = format_dollars(sum(bound.cost or 0.0 for bound in bounds.values()))
    unpriced = [provider.label for provider, bound in bounds.items() if bound.cost is None]
    if len(unpriced) == len(providers):
        print_message(f"Making {calls}, of at most {tokens}. No price is known for them.")
    else:
        beside = f", beside those to {', '.join(unpriced)}, whose price is not known" if unpriced else ""
        print_message(f"Making {calls}, of at most {tokens}. They cost at most {dollars}{beside}.")


def _print_findings(provider: BoundProvider, findings: Findings) -> None:
    lines = [provider.label]
    if findings.failure:
        lines.append(f"  FAILED  {findings.failure}")
    else:
        for ability in ABILITIES:
            problem = findings.problems.get(ability)
            if ability in findings.untried:
                lines.append(f"  ?    {ability}: This could not be tried. {problem}")
            else:
                lines.append(f"  NO   {ability}: {problem}" if problem else f"  yes  {ability}")
    lines += [f"  Note: {note}" for note in findings.notes]
    print_output("\n".join(lines))


async def _add_to_ledger(provider: BoundProvider, bills: list[Usage], store_name: str | None) -> None:
    """Let `coterie usage` count the calls. A check makes no store where there is none."""
    day = day_of(time.time())
    entries = [
        Entry(day, AGENT_NAME, provider.label, Spender(), Amounts.of(bill)) for bill in bills if bill.calls
    ]
    async with open_store(store_name, create=False) as store:
        if await store.submit(store.database.is_set_up):
            await add_outside_a_run(store, entries)
