"""A model's rates are kept for later processes, for as long as they hold."""

import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pytest
from genai_prices.data import providers

from coterie import Model, Usage
from coterie._providers import price_list
from coterie._providers.prices import ListPrice

PROGRAM = """
import sys
from coterie import Model, Usage
from coterie._providers.prices import ListPrice
prices = [ListPrice(Model(provider="openai", name=name)) for name in ("gpt-4o", "none")]
costs = [price.cost(Usage(1, 1000, 500)) for price in prices]
print(costs, "genai_prices" in sys.modules)
"""


def in_a_new_process():
    return subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout


def test_only_the_first_process_loads_the_library_and_a_damaged_file_is_not_believed(monkeypatch):
    monkeypatch.setenv("COTERIE_CACHE", "cache")

    assert in_a_new_process() == "[0.0075, None] True\n"
    assert in_a_new_process() == "[0.0075, None] False\n"
    for path in Path("cache/prices").iterdir():
        path.write_bytes(path.read_bytes().replace(b"25000", b"15000"))
    assert in_a_new_process() == "[0.0075, None] True\n"


def test_a_cache_that_cannot_be_written_costs_only_time(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("COTERIE_CACHE", "file")

    assert in_a_new_process() == "[0.0075, None] True\n"


@pytest.mark.parametrize(("vendor", "name"), [("deepseek", "deepseek-chat"), ("openai", "o3")])
def test_rates_follow_the_date_and_the_time_of_day_and_are_not_kept_past_a_change(vendor, name, monkeypatch):
    [provider] = [each for each in providers if each.id == vendor]
    assert isinstance(provider.find_model(name).prices, list)
    price = ListPrice(Model(provider=vendor, name=name))
    costs = set()
    for moment in (datetime(year, 3, 1, hour, tzinfo=UTC) for year in (2025, 2026) for hour in (5, 20)):
        monkeypatch.setattr(time, "time", moment.timestamp)
        usage = genai_prices.Usage(input_tokens=1000, output_tokens=500)
        listed = genai_prices.calc_price(usage, name, provider_id=vendor, genai_request_timestamp=moment)
        assert price.cost(Usage(1, 1000, 500)) == float(listed.total_price)
        costs.add(listed.total_price)
        if moment.year == 2025:
            assert price_list.look_up(price._query).valid_until < datetime(2026, 1, 1, tzinfo=UTC).timestamp()
    assert len(costs) > 1
