"""Making a model call, and the limits of the `RetryPolicy` that decides whether it is made again."""

import pytest

from coterie import Agent, ModelError, run
from coterie._providers import retry
from coterie.testing import ScriptedModel


async def test_a_model_that_raises_a_base_exception_ends_the_run_instead_of_hanging_it():
    class Odd(BaseException): ...

    async def raise_odd(request):
        raise Odd

    with pytest.raises(Odd):
        await run(Agent("a"), "x", model=ScriptedModel(raise_odd))


def delays_until_giving_up(delay_after, error):
    """Fail with one error again and again, and return the wait before each further attempt."""
    delays = []
    for _ in range(2 * retry.MAX_ATTEMPTS):
        delay = delay_after(error)
        if delay is None:
            return delays
        delays.append(delay)
    pytest.fail("The policy never gave up.")


@pytest.mark.parametrize(
    ("of_model", "of_error", "retries"), [(3, None, 3), (3, 1, 1), (1, 3, 1), (0, None, 0)]
)
def test_the_lower_of_the_models_and_the_errors_limits_holds(of_model, of_error, retries):
    policy = retry.RetryPolicy(of_model)
    error = ModelError("Down.", retryable=True, max_retries=of_error)
    assert len(delays_until_giving_up(policy.delay_after, error)) == retries


def test_neither_attempts_nor_delays_pass_their_limits_however_many_retries_a_model_allows():
    policy = retry.RetryPolicy(1000)
    error = ModelError("Down.", retryable=True)
    delays = delays_until_giving_up(policy.delay_after, error)
    assert max(delays) <= retry.MAX_DELAY
    assert error.message == f"Down. Gave up after {retry.MAX_ATTEMPTS} attempts."


def test_waiting_in_line_uses_up_no_retry_and_still_ends():
    policy = retry.RetryPolicy(1)
    error = ModelError("Busy.", retryable=True, queued=True)
    assert len(delays_until_giving_up(policy.delay_after, error)) == retry.MAX_ATTEMPTS - 1


def test_a_paused_reply_is_asked_for_at_once_uses_up_no_retry_and_still_ends():
    policy = retry.RetryPolicy(0)
    delays = delays_until_giving_up(policy.delay_after_pause, ModelError("Paused."))
    assert delays == [0] * (retry.MAX_ATTEMPTS - 1)
