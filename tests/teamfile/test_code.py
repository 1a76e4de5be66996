"""A team file finds the Python that it names as file.py:name."""

import sys
from pathlib import Path

import pytest

from coterie import ConfigError, load, run_sync
from coterie.testing import ScriptedModel, call
from tests.teamfile.samples import load_yaml


def test_python_is_found_beside_the_file_and_read_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "modules", sys.modules)
    folder = tmp_path / "elsewhere"
    folder.mkdir()
    (folder / "shop_types.py").write_text(
        "import pydantic\nclass Total(pydantic.BaseModel):\n    sum: int", encoding="utf-8"
    )
    (folder / "t.yaml").write_text(
        "agents:\n  a: {tools: json.py:price, output: shop_types.py:Total}\n"
        "team: {pipeline: [a, json.py:show]}",
        encoding="utf-8",
    )
    for price in (3, 4):
        (folder / "json.py").write_text(
            f"from shop_types import Total\ndef price(): return {price}\n"
            "def show(total): return f'{isinstance(total, Total)} {total.sum}'",
            encoding="utf-8",
        )
        model = ScriptedModel(call("price"), lambda request: {"sum": request.messages[-1].results[0].text})
        assert run_sync(load(folder / "t.yaml"), "Go.", model=model).output == f"True {price}"
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("file", "code", "message"),
    [
        ("code0.py", "def serch(): ...", "has no 'search'. Did you mean 'serch'"),
        ("code1.py", "\nimport nothing_such", r"code1.py:2: ModuleNotFoundError"),
        ("code2.py", "\n\ndef search(:", r"code2.py:3: SyntaxError"),
    ],
)
def test_a_mistake_in_the_python_is_reported_with_both_lines(file, code, message):
    Path(file).write_text(code, encoding="utf-8")
    with pytest.raises(ConfigError, match=f"^t.yaml:2: .*{message}"):
        load_yaml(f"agents:\n  a: {{tools: [{file}:search]}}")
