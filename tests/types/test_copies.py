"""The quick copies that each model call makes keep every field, including any that is added later."""

from dataclasses import fields, replace

from coterie import Usage
from coterie._foundation.usage import with_cost
from coterie._types.provider import Request, with_max_tokens


def with_distinct_fields(cls):
    return cls(*(f"the {field.name}" for field in fields(cls)))


def test_pricing_a_usage_changes_only_its_cost_and_seconds():
    usage = with_distinct_fields(Usage)
    assert with_cost(usage, 0.5, 2.0) == replace(usage, cost=0.5, seconds=2.0)


def test_capping_a_request_changes_only_its_max_tokens():
    request = with_distinct_fields(Request)
    assert with_max_tokens(request, 7) == replace(request, max_tokens=7)
