"""What particular services reject, and how they word their failures."""

import json
import time

import pytest

from coterie import Agent, ContentFiltered, ContextOverflow, Model, ModelError, Pipeline, run
from coterie._providers.errors import error_from_event, error_from_response
from coterie._providers.transport.proxy import find_proxy
from tests.support.any_api import answer, as_json, refusal
from tests.support.model_server import Say


def error_for(status, headers=None, **fields):
    return error_from_response(status, headers or {}, json.dumps({"error": fields}).encode())


def test_credit_that_is_only_in_use_is_waited_for():
    error = error_for(
        402, {"retry-after": "3"}, message="Wait.", metadata={"reason": "in_flight_budget_exhausted"}
    )
    assert (error.retryable, error.retry_after) == (True, 3)


def test_geminis_delay_is_read_from_the_body():
    assert error_for(429, message="Slow down.", details=[{"retryDelay": "7.5s"}]).retry_after == 7.5


def test_a_hard_limit_on_billing_is_not_retried():
    assert not error_for(429, message="No.", code="billing_hard_limit_reached").retryable


@pytest.mark.parametrize("code", ["bio_policy", "cyber_policy", "misalignment_policy_violation"])
def test_a_block_by_policy_is_neither_retried_nor_put_to_a_fallback(code):
    error = error_from_event({"error": {"code": code, "message": "This cannot be shown."}})
    assert (type(error), error.retryable) == (ContentFiltered, False)


@pytest.mark.parametrize(
    "message",
    [
        "Please reduce the length of the messages or completion.",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "prompt too long; exceeded max context length by 12 tokens",
        "Input is too long for requested model.",
    ],
)
def test_an_overflow_is_known_however_it_is_worded(message):
    assert isinstance(error_for(400, message=message), ContextOverflow)


async def test_a_model_that_is_down_is_passed_over_and_is_later_tried_again(service, server, monkeypatch):
    service.says(lambda body: refusal("Down.", 503))
    model = Model(provider="vllm", name="m", fallback=server.says(lambda body: "Spare.").model())
    done = await run(Pipeline(*[Agent("a")] * 5), "Hi.", model=model)
    assert (len(service.requests), len(server.requests), len(done.warnings)) == (3, 5, 1)

    monkeypatch.setattr("time.monotonic", lambda clock=time.monotonic: clock() + 31)
    service.says(answer)
    assert not (await run(Pipeline(*[Agent("a")] * 2), "Hi.", model=model)).warnings
    assert len(service.requests) == 5


@pytest.mark.parametrize("status", [400, 429])
async def test_a_model_that_rejects_a_request_or_is_busy_is_not_down(service, server, status):
    service.says(lambda body: refusal("No.", status))
    model = Model(provider="vllm", name="m", retries=0, fallback=server.says(lambda body: "Spare.").model())
    await run(Pipeline(*[Agent("a")] * 2), "Hi.", model=model)
    assert len(service.requests) == 2


async def test_deepseek_gets_reasoning_on_every_assistant_turn_once_there_are_tools(service):
    message = {"content": "Hello.", "reasoning_content": "Hmm."}
    service.says(as_json({"choices": [{"message": message, "finish_reason": "stop"}]}), answer)
    agent = Agent("a", tools=[str.upper], examples=[("One.", "Two.")], model="deepseek:deepseek-chat")
    first = await run(agent, "Hi.")
    await run(agent, "More.", history=first.history)
    turns = [each for each in service.requests[1]["messages"] if each["role"] == "assistant"]
    assert [each["content"] for each in turns] == ["Two.", "Hello."]
    assert all("reasoning_content" in each for each in turns)


async def test_mistral_gets_no_user_turn_straight_after_a_result(server):
    def look_up(city: str) -> str:
        return city

    server.says(Say(calls=[("look_up", {"city": "Oslo"})]), "Done.")
    await run(Agent("a", tools=[look_up], max_turns=2), "Hi.", model=server.model(name="Devstral-Small"))
    assert [each["role"] for each in server.requests[1]["messages"]][-3:] == ["tool", "assistant", "user"]


@pytest.mark.parametrize("model", ["openai:gpt-5.2-chat-latest", "bedrock:us.openai.gpt-6-sol"])
async def test_a_model_that_reasons_is_sent_no_temperature(service, model):
    done = await run(Agent("a", settings={"temperature": 0}), "Hi.", model=model)
    assert "temperature" not in service.requests[0]
    assert "does not take temperature" in done.warnings[0].text


async def test_a_deployment_that_rejects_a_temperature_is_sent_none_from_then_on(service):
    service.says(refusal("Unsupported value: 'temperature' does not support 0 with this model."), answer)
    done = await run(Pipeline(*[Agent("a", settings={"temperature": 0})] * 2), "Hi.", model="azure:prod")
    assert ["temperature" in body for body in service.requests] == [True, False, False]
    assert ["does not take temperature" in each.text for each in done.warnings] == [True]


@pytest.mark.parametrize("effort", ["none", "minimal"])
async def test_claude_gets_its_lowest_effort_for_one_that_it_lacks(service, effort):
    await run(Agent("a", settings={"reasoning_effort": effort}), "Hi.", model="anthropic:claude-opus-5-5")
    assert service.requests[0]["output_config"] == {"effort": "low"}


@pytest.mark.parametrize("prefix", ["groq", "mistral", "xai", "together"])
async def test_a_vendors_row_reaches_it_with_its_key(service, prefix):
    assert (await run(Agent("a"), "Hi.", model=f"{prefix}:ministral-8b")).output == "Hi."
    assert service.headers[0]["Authorization"] == "Bearer the-key"
    assert ("stream_options" in service.requests[0]) == (prefix != "mistral")


async def test_a_server_on_this_machine_is_reached_without_the_proxy(service, server, monkeypatch):
    monkeypatch.setenv("http_proxy", service.root)
    monkeypatch.setenv("no_proxy", "")
    assert (await run(Agent("a"), "Hi.", model=server.says("Direct.").model())).output == "Direct."
    assert not service.requests


async def test_a_failure_through_a_proxy_names_it(service, monkeypatch):
    monkeypatch.setenv("http_proxy", service.root.replace("://", "://me:hunter2@"))
    monkeypatch.setenv("no_proxy", "")
    service.says(refusal("Bad gateway.", 502))
    with pytest.raises(ModelError, match=r"may be the answer of the proxy at 127\.0\.0\.1:\d+\. .* NO_PROXY"):
        await run(Agent("a"), "Hi.", model=Model(name="m", base_url="http://models.test/v1", retries=0))


@pytest.mark.parametrize(
    ("host", "is_direct"), [("10.1.2.3", True), ("11.1.2.3", False), ("[fd00::1]", True)]
)
def test_no_proxy_takes_ranges(monkeypatch, host, is_direct):
    monkeypatch.setenv("http_proxy", "http://proxy.test:3128")
    monkeypatch.setenv("no_proxy", "example.org, 10.0.0.0/8,fd00::/8")
    assert (find_proxy(f"http://{host}:8000/v1") is None) == is_direct


def test_a_parameter_whose_name_ends_in_policy_is_no_content_filter():
    body = json.dumps({"error": {"message": "Unknown parameter: 'retention_policy'.", "code": "unknown"}})
    assert type(error_from_response(400, {}, body.encode())) is ModelError


async def test_a_rejected_setting_is_left_out_even_with_no_retries(service):
    service.says(
        refusal("Unsupported parameter: 'temperature' is not supported with this model.", 400), answer
    )
    model = Model(name="m", base_url=service.url, retries=0, settings={"temperature": 0.2})
    assert (await run(Agent("a"), "Hi.", model=model)).output == "Hi."
    assert ["temperature" in body for body in service.requests] == [True, False]
