"""The command as a whole: its version, its help, and how it starts and ends."""

import subprocess
import sys
from importlib.metadata import version

import pytest


def test_version_prints_that_of_the_package(coterie):
    done = coterie("--version")
    assert done.returncode == 0
    assert done.stdout == f"coterie {version('coterie')}\n"


def test_a_mistyped_command_is_told_the_nearest(coterie):
    done = coterie("resmue")
    assert done.returncode == 2
    assert "'resume'" in done.stderr


def test_a_task_without_quotes_gets_a_hint_and_no_summary_is_cut(coterie):
    done = coterie("run", "t.yaml", "What", "is", "it")
    assert done.returncode == 2 and "Put quotes around" in done.stderr
    assert "..." not in coterie("--help").stdout.partition("Commands:")[2]


def test_ctrl_c_while_the_command_tidies_up_prints_no_traceback():
    program = """if True:
        import atexit, signal
        from coterie.__main__ import main
        atexit.register(lambda: signal.raise_signal(signal.SIGINT))
        main()
    """
    done = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True, text=True)
    assert done.stdout.startswith("coterie ") and done.stderr == ""


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--version"], {"coterie._runtime", "coterie._teamfile"}),
        (["runs"], {"coterie._runtime", "coterie._teamfile"}),
        (["show", "last"], {"coterie._runtime", "coterie._teamfile"}),
        (["schema"], {"coterie._runtime"}),
        (["--help"], {"coterie._batch", "coterie._evaluation"}),
    ],
)
def test_a_light_command_imports_no_package_that_it_does_not_need(arguments, unneeded):
    program = """if True:
        import atexit, sys
        from coterie.__main__ import main
        atexit.register(lambda: print(*sys.modules, file=sys.stderr))
        main()
    """
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    imported = set(done.stderr.split())
    assert "coterie._cli" in imported
    assert not imported & unneeded
