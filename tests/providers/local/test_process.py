import asyncio
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from coterie._foundation.errors import ModelError
from coterie._providers import local
from coterie._providers.local import process
from tests.providers.local import rig, tiny

WAIT = "print('ready', flush=True); sys.stdin.readline()\n"
TOOLS = (
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}"
    "{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}"
)


async def test_the_endpoint_serves_only_those_who_have_its_key(model):
    endpoint = await local.start(str(model))
    assert endpoint.url.startswith("http://127.0.0.1:") and endpoint.url.endswith("/v1")
    assert (endpoint.supports_tools, endpoint.context) == (False, 512)
    assert rig.chat(endpoint) == "hihihi"
    assert rig.post(endpoint, "/v1/chat/completions", {}, key="wrong")[0] == 401
    assert endpoint.key not in f"{endpoint!r} {rig.child_of(str(model)).args}"


async def test_the_endpoint_reports_tool_support_and_the_context_in_force(tmp_path, monkeypatch):
    monkeypatch.setenv("COTERIE_CONTEXT", "256")
    endpoint = await local.start(str(tiny.save(tmp_path / "m", tiny.files(template=TOOLS))))
    assert (endpoint.supports_tools, endpoint.context) == (True, 256)


def test_threads_share_one_child_which_outlives_them_and_their_loops(model):
    with ThreadPoolExecutor(4) as pool:
        endpoints = set(pool.map(lambda _: asyncio.run(local.start(str(model))), range(4)))
    assert endpoints == {asyncio.run(local.start(str(model)))}
    assert rig.chat(endpoints.pop()) == "hihihi"


def test_a_start_abandoned_by_a_closed_loop_serves_the_next(model, caplog):
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(local.start(str(model)), 0.001))
    child = rig.child_of(str(model))
    assert rig.chat(asyncio.run(local.start(str(model)))) == "hihihi"
    assert (rig.child_of(str(model)), caplog.text) == (child, "")


async def test_a_child_that_died_is_started_again(model):
    first = await local.start(str(model))
    rig.child_of(str(model)).kill()
    rig.child_of(str(model)).wait()
    second = await local.start(str(model))
    assert second.key != first.key
    assert rig.chat(second) == "hihihi"


async def test_a_failed_load_gives_each_caller_one_line_and_is_tried_again(model, tmp_path, capfd):
    file = tmp_path / "m.gguf"
    file.write_bytes(model.read_bytes()[:-5000])
    one, two = await asyncio.gather(local.start(str(file)), local.start(str(file)), return_exceptions=True)
    assert type(one) is ModelError and one is not two and str(one) == str(two)
    assert str(one).startswith(f"llama.cpp cannot load {file} (")
    assert "corrupted or incomplete" in str(one) and "\n" not in str(one)
    assert tuple(capfd.readouterr()) == ("", "")
    file.write_bytes(model.read_bytes())
    assert rig.chat(await local.start(str(file))) == "hihihi"


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("raise ImportError('libgomp.so.1: cannot open shared object file')", "apt-get install libgomp1"),
        ("import os; os.kill(os.getpid(), 9)", "perhaps for lack of memory"),
        ("import os; os.kill(os.getpid(), 15)", r"ended while starting \(Terminated"),
        ("raise RuntimeError('odd')", r"\(exit status 1: RuntimeError: odd\)"),
    ],
)
async def test_a_child_that_cannot_start_says_why(source, complaint, model, plant, capfd):
    plant("xllamacpp", source)
    with pytest.raises(ModelError, match=complaint):
        await local.start(str(model))
    assert tuple(capfd.readouterr()) == ("", "")


async def test_the_child_imports_nothing_from_the_current_directory(model, tmp_path, monkeypatch):
    tiny.save(tmp_path, dict.fromkeys(["xllamacpp.py", "secrets.py"], b"raise SystemExit(3)"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    assert rig.chat(await local.start(str(model))) == "hihihi"


def test_the_parent_imports_nothing_heavy(program, tmp_path):
    rest = "print({'numpy', 'gguf', 'huggingface_hub', 'xllamacpp'} & set(sys.modules))"
    assert program(tiny.save(tmp_path / "m", tiny.files()), rest).communicate()[0] == "set()\n"


@rig.linux_only
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_the_child_ends_silently_with_its_parent_even_with_a_request_open(ending, model, program):
    request = """
import http.client
connection = http.client.HTTPConnection(endpoint.url.split("/")[2])
body = '{"prompt": "hi", "stream": true, "ignore_eos": true, "logit_bias": [["hi", 100]]}'
connection.request("POST", "/completion", body, {"Authorization": "Bearer " + endpoint.key})
connection.sock.recv(1)
connection.sock.detach()
"""
    parent = program(model, request + WAIT)
    assert parent.stdout.readline() == "ready\n"
    [child] = rig.children(parent.pid)
    ours = {Path(f"/proc/{parent.pid}/fd/{n}").readlink() for n in (0, 1, 2)}
    assert not ours & {fd.readlink() for fd in Path(f"/proc/{child}/fd").glob("[012]")}
    if ending == "kill":
        parent.kill()
    assert parent.communicate() == ("", "")
    assert parent.returncode == {"exit": 0, "kill": -9}[ending]
    rig.until(lambda: rig.has_ended(child))


@rig.linux_only
def test_the_child_ends_with_its_parent_while_a_load_holds_the_gil(model, program, plant, tmp_path):
    loading = tmp_path / "loading"
    hold = f"ctypes.PyDLL(None).system(b'touch {loading}'); ctypes.PyDLL(None).sleep(200)"
    plant("xllamacpp", f"import ctypes, sys; sys.setswitchinterval(200); {hold}")
    parent = program(model)
    rig.until(loading.exists)
    [child] = rig.children(parent.pid)
    parent.kill()
    rig.until(lambda: rig.has_ended(child))


@rig.linux_only
def test_a_fork_of_the_parent_does_not_keep_the_child_alive(model, program):
    fork = """
import os, warnings
warnings.simplefilter("ignore", DeprecationWarning)
if os.fork() == 0:
    print(local.process._children, flush=True)
sys.stdin.readline()
"""
    parent = program(model, fork)
    assert parent.stdout.readline() == "{}\n"
    [child] = [pid for pid in rig.children(parent.pid) if os.getsid(pid) == pid]
    parent.kill()
    rig.until(lambda: rig.has_ended(child))
    assert parent.communicate() == ("", "")


@rig.linux_only
def test_ctrl_c_is_left_to_the_parent(model, program):
    rest = """
import signal
signal.signal(signal.SIGINT, lambda *_: None)
print("ready", flush=True)
sys.stdin.readline()
from tests.providers.local import rig
print(rig.chat(endpoint))
"""
    parent = program(model, rest, start_new_session=True, cwd=Path(__file__).parents[3])
    assert parent.stdout.readline() == "ready\n"
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.communicate() == ("hihihi\n", "")


@rig.linux_only
async def test_the_model_computes_on_as_many_threads_as_it_is_given(model, monkeypatch):
    counted = []
    for threads in ("1", "3"):
        monkeypatch.setenv("COTERIE_THREADS", threads)
        assert rig.chat(await local.start(str(model))) == "hihihi"
        counted.append(len([*Path(f"/proc/{rig.child_of(str(model)).pid}/task").iterdir()]))
        process.stop_all()
    assert counted[1] - counted[0] >= 2
