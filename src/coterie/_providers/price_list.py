"""Looking a model up in the data that ships with genai-prices. Nothing is downloaded.

That library takes longer to load than the rest of Coterie, and longer to price a call than Coterie takes to
make one. So it is asked once for a model's rates, and they are kept in the cache folder for later processes.
"""

from __future__ import annotations

import json
import math
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from coterie._foundation.cache_folder import cache_folder
from coterie._foundation.errors import ConfigError
from coterie._foundation.imports import import_quickly
from coterie._foundation.jsonvalue import digest
from coterie._foundation.private_files import PRIVATE_FOLDER

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

# Rates are whole numbers of this part of a dollar, so that a cost is added up exactly.
PARTS_IN_A_DOLLAR = 10**18
# A process looks a model up again after this many seconds, since some rates change with the time of day.
_REFRESH_INTERVAL = 60
# This changes whenever a `Listing` does, so that no file of an earlier form is read.
_FILE_FORMAT = 1
_DEARER_TERMS = {"service_tier": ("priority", "fast", "ultrafast"), "speed": ("fast",)}


class Query(NamedTuple):
    """A model's name, its vendor's id or else its address, and the terms of a call."""

    name: str
    provider_id: str | None
    url: str | None
    service_tier: str = ""
    speed: str = ""


class Rates(NamedTuple):
    """What a call, and one token of each kind, costs once the call has more input tokens than `above`."""

    above: int
    call: int
    input: int
    cache_read: int
    cache_write: int
    long_write: int
    output: int


class Listing(NamedTuple):
    """What the list says of a model.

    Attributes:
        rates: The rates by the size of the input, the largest first. A dearer tier that is not listed has
            none.
        has_long_writes: Whether it gives a rate for writing to a cache with the longer lifetime.
        valid_until: When the rates may next change, in seconds since the epoch.
    """

    id: str
    context_window: int | None
    rates: list[Rates]
    has_long_writes: bool
    valid_until: float


def look_up(query: Query) -> Listing | None:
    """Return a model's listing, or None if it is not in the list."""
    return _look_up(query, int(time.time() // _REFRESH_INTERVAL))


@lru_cache(maxsize=1024)
def _look_up(query: Query, interval: int) -> Listing | None:
    path = _cache_path(query)
    kept = _read(path) if path else None
    # A program that has loaded the library may have given it newer prices.
    if kept and "genai_prices" not in sys.modules:
        return kept if kept.id else None
    listing, is_shipped = _ask_library(query)
    if path and is_shipped and not kept:
        _write(path, listing or Listing("", None, [], False, math.inf))
    return listing


# The cache


def _cache_path(query: Query) -> Path | None:
    """Return a file whose name changes whenever the library is installed anew. There may be none."""
    with suppress(OSError, ConfigError):
        library = find_spec("genai_prices")
        if library and library.origin:
            installed = Path(library.origin).with_name("data.py").stat()
            key = json.dumps([_FILE_FORMAT, library.origin, installed.st_size, installed.st_mtime_ns, *query])
            return cache_folder() / "prices" / f"{digest(key.encode()).replace('/', '_')}.json"
    return None


def _read(path: Path) -> Listing | None:
    with suppress(OSError, ValueError, TypeError):
        checksum, _, text = path.read_bytes().partition(b" ")
        listing = Listing(*json.loads(text))
        if checksum.decode() == digest(text) and time.time() < listing.valid_until:
            return listing._replace(rates=[Rates(*each) for each in listing.rates])
    return None


def _write(path: Path, listing: Listing) -> None:
    """The checksum tells a reader of a file that is half written, or damaged."""
    text = json.dumps(listing).encode()
    with suppress(OSError):
        path.parent.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
        path.write_bytes(digest(text).encode() + b" " + text)


# The library


def _ask_library(query: Query) -> tuple[Listing | None, bool]:
    """Return a model's listing, and whether the library has only the data that it ships with."""
    library = import_quickly("genai_prices")
    is_shipped = (
        library.data_snapshot.get_snapshot().providers is import_quickly("genai_prices.data").providers
    )
    source = {"provider_api_url": query.url} if query.url else {"provider_id": query.provider_id}
    try:
        entry = library.calc_price(library.Usage(), query.name, **source).model
    except LookupError:
        return None, is_shipped

    now = datetime.fromtimestamp(time.time(), UTC)
    prices = _prices_on_terms(entry, query, now)
    rates = [] if prices is None else [_measure(prices, above) for above in _thresholds(prices)]
    has_long_writes = prices is not None and prices.cache_write_1h_mtok is not None
    return Listing(
        entry.id, entry.context_window, rates, has_long_writes, _next_change(entry, now)
    ), is_shipped


def _prices_on_terms(entry: ModelInfo, query: Query, now: datetime) -> ModelPrice | None:
    context = {}
    if query.service_tier or query.speed:
        context = {"service_tier": query.service_tier, "speed": query.speed}
        listed = [variant.when for variant in entry.price_variants or ()]
        # OpenAI has two names for one tier, and a model may be listed under only one of them.
        if query.service_tier in ("priority", "fast") and {"service_tier": query.service_tier} not in listed:
            context["service_tier"] = "fast" if query.service_tier == "priority" else "priority"
        for name, dearer_values in _DEARER_TERMS.items():
            if context[name] in dearer_values and {name: context[name]} not in listed:
                return None
    return entry.get_prices(now, context)


def _thresholds(prices: ModelPrice) -> list[int]:
    """Return the sizes of input above which all of a call's tokens have other rates, the largest first."""
    starts = {tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ())}
    return sorted({0, *starts}, reverse=True)


def _measure(prices: ModelPrice, above: int) -> Rates:
    """Find each rate from what one more token of its kind adds, so that the library's own rules apply."""
    from genai_prices import Usage

    def cost(more_input: int = 0, **counts: int) -> int:
        kinds = ("output_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")
        usage = Usage(input_tokens=above + 1 + more_input, **(dict.fromkeys(kinds, 0) | counts))
        return round(prices.calc_price(usage)["total_price"] * PARTS_IN_A_DOLLAR)

    base = cost()
    per_input = cost(1) - base
    return Rates(
        above,
        call=base - per_input * (above + 1),
        input=per_input,
        cache_read=cost(1, cache_read_tokens=1) - base,
        cache_write=cost(1, cache_write_tokens=1) - base,
        long_write=cost(1, cache_write_tokens=1, cache_write_1h_tokens=1) - base,
        output=cost(output_tokens=1) - base,
    )


def _next_change(entry: ModelInfo, now: datetime) -> float:
    """Return when a new price begins. One that turns on anything but the date may change at any time."""
    conditional: list[Any] = [
        *(entry.prices if isinstance(entry.prices, list) else ()),
        *(entry.price_variants or ()),
    ]
    moments = [math.inf]
    for constraint in filter(None, (each.constraint for each in conditional)):
        start = getattr(constraint, "start_date", None)
        if start is None:
            return now.timestamp()
        if start > now.date():
            moments.append(datetime(start.year, start.month, start.day, tzinfo=UTC).timestamp())
    return min(moments)
