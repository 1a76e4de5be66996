import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from coterie import ConfigError
from coterie._foundation.environment import dotenv_exported, read_dotenv, read_setting


def write(content):
    Path(".env").write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize(
    "content",
    [
        "# mine\nLAB_A=1\n\nLAB_B=2 # two\n# the end",
        "Lab_A=1\rlab_b=2",
        "\ufeffLAB_A=1\r\n\ufeffLAB_B=2\r\n",
        b"\xef\xbb\xbfLAB_A=1\n# caf\xe9\nLAB_B=2",
        b"LAB_A=1\n" + "LAB_B=2\r\n".encode("utf-16-le"),
        "LAB_A=1\r\n".encode("utf-16") + b"LAB_B=2\r\n",
        b"LAB_A=1\n" + "# Le café du coin est fermé\r\nLAB_B=2\r\n".encode("utf-16-le"),
    ],
    ids=range(7),
)
def test_dotenv_reads_the_same_however_it_was_saved(content, caplog):
    write(content)
    assert (read_setting("LAB_A"), read_setting("LAB_B"), caplog.text) == ("1", "2", "")


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r'"C:\temp\runs.db"', r"C:\temp\runs.db"),
        (r'"C:\\temp\\runs.db"', r"C:\temp\runs.db"),
        (r"C:\temp\runs.db", r"C:\temp\runs.db"),
        (r'".\runs"', r".\runs"),
        (r'"a\nb"', "a\nb"),
    ],
)
def test_a_windows_path_keeps_its_backslashes(written, value):
    write(f"LAB_A={written}")
    assert read_setting("LAB_A") == value


@pytest.mark.parametrize("line", ['$env:A="secret"', '"A=secret" ', "sk-secret"])
def test_a_line_that_sets_nothing_is_named_but_not_shown(line, caplog):
    write(f"B=1\n\n{line}\nC=${{B}}2\n")
    assert read_dotenv() == {"B": "1", "C": "12"}
    assert [message.partition(". ")[0] for message in caplog.messages] == [".env:3 is ignored"]
    assert "secret" not in caplog.text


@pytest.mark.parametrize("line", ["A: secret", "set A=secret", 'A="secret'])
def test_a_line_that_cannot_be_parsed_is_named_but_not_shown(line, caplog):
    write(f"B=1\n{line}\nC=${{B}}2\n")
    assert read_dotenv() == {"B": "1", "C": "12"}
    assert caplog.messages == ["python-dotenv could not parse statement starting at line 2"]


def test_a_value_in_a_legacy_code_page_is_read_with_a_warning_that_does_not_show_it(caplog):
    write("LAB_A=Здравствуйте, дорогие друзья".encode("cp1251"))
    assert read_setting("LAB_A") == "Здравствуйте, дорогие друзья"
    assert caplog.messages == [".env is not UTF-8, so LAB_A may be misread. Save it as UTF-8."]


def test_dotenv_past_the_limit_is_refused():
    write("#" * (2**20 + 1))
    with pytest.raises(ConfigError, match="over the limit of 1 MiB"):
        read_dotenv()


def test_a_library_sees_its_own_settings_in_dotenv_only_while_it_is_at_work(monkeypatch):
    write("LAB_A=1\nlab_b=' 2 '\nLAB_C=from the file\nLAB_D=\nOTHER_A=4")
    monkeypatch.setenv("LAB_C", "3")
    before = dict(os.environ)
    with dotenv_exported("LAB_"):
        assert dict(os.environ) == before | {"LAB_A": "1", "LAB_B": "2"}
    assert dict(os.environ) == before


def test_a_setting_stays_until_the_last_library_that_needs_it_is_done():
    write("LAB_A=1")
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(dotenv_exported("LAB_"))
        second.enter_context(dotenv_exported("LAB_"))
        first.close()
        assert os.environ["LAB_A"] == "1"
    assert "LAB_A" not in os.environ


def test_a_value_that_the_locale_cannot_hold_does_not_stop_a_command(coterie):
    write("LAB_A=Café")
    done = coterie("schema", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (done.returncode, done.stderr) == (0, "")
