import shutil
import socket
import subprocess
import sys
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, create_model

from coterie import Agent, ConfigError, OutputError, Reflect, run, stream
from coterie._providers import local
from coterie._providers.local import process
from coterie._providers.local.settings import LocalSettings
from tests.support.journals import until
from tests.support.model_server import Say

SMALL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
STEADY = {"temperature": 0}


class Weather(BaseModel):
    city: str
    degrees: int


def temperature(city: str) -> int:
    """Get the temperature of a city in degrees."""
    return 17


@pytest.fixture
def toolless(server, monkeypatch):
    """The mock server in the place of a llama.cpp whose chat template has no tools."""

    async def start(name):
        return local.LocalServer(server.url, "local-key-0123", supports_tools=False, context=8192)

    monkeypatch.setattr(local, "start", start)
    monkeypatch.setattr(local, "check", lambda name: None)
    return server


async def test_tools_are_emulated_and_only_the_answer_streams(toolless):
    toolless.says(
        '{"tool": "temperature", "arguments": {"city": "Oslo"}}', '{"answer": "It is \\"17\\" there."}'
    )
    events = [event async for event in stream(Agent("a", "Help.", tools=[temperature]), "Oslo?")]
    first, second = toolless.requests
    assert "tools" not in first
    assert first["messages"][0]["content"].startswith("Help.\n\nYou can use these tools:\n- temperature: Get")
    assert second["messages"][-1]["content"].startswith("The tool temperature returned: 17\n")
    assert (
        "".join(event.text for event in events if event.type == "text")
        == events[-1].output
        == 'It is "17" there.'
    )
    assert events[-1].run.usage.cost == 0


async def test_the_constraint_allows_each_tool_and_the_typed_answer_alone(toolless):
    def one(item: create_model("Item", a=int)): ...

    def two(item: create_model("Item", b=str)): ...

    toolless.says('{"answer": {"value": [{"city": "Oslo", "degrees": 1}]}}')
    done = await run(Agent("a", tools=[one, two], output=list[Weather]), "Go.")
    assert done.output == [Weather(city="Oslo", degrees=1)]
    allows = jsonschema.Draft202012Validator(
        toolless.requests[0]["response_format"]["json_schema"]["schema"]
    ).is_valid
    assert allows({"tool": "one", "arguments": {"item": {"a": 1}}})
    assert allows({"tool": "two", "arguments": {"item": {"b": "x"}}})
    assert not allows({"tool": "two", "arguments": {"item": {"a": 1}}})
    assert not allows({"answer": "text"})


async def test_an_emulated_call_that_is_cut_never_runs(toolless):
    ran = []
    toolless.says(Say('{"tool": "lambda", "arguments": {', finish="length"))
    with pytest.raises(OutputError, match="cut"):
        await run(Agent("a", tools=[lambda: ran.append(1)], on_length="keep"), "Go.")
    assert ran == []


async def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r'-m pip install "coterie\[local\]"'):
        await run(Agent("a"), "Go.")


@pytest.mark.model
@pytest.mark.timeout(1800)
class TestOnARealModel:
    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def _one_thread(cls):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("COTERIE_THREADS", "1")
            yield
        process.stop_all()

    async def test_text_streams_with_its_usage(self):
        agent = Agent("a", "Answer briefly.", settings=STEADY)
        events = [event async for event in stream(agent, "What is the capital of France?", model=SMALL)]
        done = events[-1].run
        assert "Paris" in done.output
        assert "".join(event.text for event in events if event.type == "text").strip() == done.output
        assert (done.usage.estimated, done.usage.cost) == (False, 0)

    async def test_a_tool_and_typed_output_work_together(self):
        agent = Agent("a", tools=[temperature], must_call=["temperature"], output=Weather, settings=STEADY)
        done = await run(agent, "Use the tool to get the temperature of Oslo.", model=SMALL)
        assert done.output == Weather(city="Oslo", degrees=17)

    async def test_a_choice_is_enforced(self):
        agent = Agent("a", output=Literal["fruit", "tool"], examples=[("hammer", "tool")], settings=STEADY)
        done = await run(agent, "banana", model=SMALL)
        assert (done.output in ("fruit", "tool"), done.usage.calls) == (True, 1)

    async def test_a_critic_gives_a_verdict(self):
        team = Reflect(Agent("writer", settings=STEADY), Agent("editor", settings=STEADY), rounds=1)
        done = await run(team, "Say what tea is, in one sentence.", model=SMALL)
        assert list(done.outputs["reflect/editor"]) == ["feedback", "approved"]

    async def test_a_reply_that_its_cap_cuts_fails(self):
        with pytest.raises(OutputError, match="cut by max_tokens"):
            await run(Agent("a", max_tokens=5, settings=STEADY), "Tell a long story.", model=SMALL)


@pytest.mark.model
@pytest.mark.timeout(1800)
async def test_tools_and_typed_output_work_against_a_real_llama_server(monkeypatch):
    program = shutil.which("llama-server")
    if not program:
        pytest.skip("llama-server is not on the PATH")
    await local.start(SMALL.removeprefix("local:"))
    process.stop_all()
    [weights] = LocalSettings.read().cache.glob("models/*SmolLM2-360M-Instruct-*/*.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("LLAMACPP_BASE_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setattr("coterie._providers.retry.FIRST_DELAY", 1)  # while it loads
    monkeypatch.setattr("coterie._providers.retry.MAX_DELAY", 8)
    command = [program, "--model", weights, "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: is_listening(port))
            agent = Agent(
                "a", tools=[temperature], must_call=["temperature"], output=Weather, settings=STEADY
            )
            done = await run(agent, "Use the tool to get the temperature of Oslo.", model="llamacpp:smol")
        finally:
            server.kill()
    assert (done.output, done.usage.estimated) == (Weather(city="Oslo", degrees=17), False)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def test_with_tools_off_the_constraint_allows_no_imitation_of_a_call(toolless):
    toolless.says('{"answer": "Warm."}')
    assert (await run(Agent("a", tools=[temperature], max_turns=1), "Go.")).output == "Warm."
    [only] = toolless.requests[0]["response_format"]["json_schema"]["schema"]["anyOf"]
    assert only["required"] == ["answer"]
