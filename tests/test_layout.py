"""The shape of the source: few loose files, and a public API whose every function explains itself."""

import inspect
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

import coterie
import coterie.testing
from coterie._team.bus import Bus
from coterie._team.state import State
from coterie.providers import Provider
from tests.conftest import ROOT

MAX_LOOSE_FILES = 6
# The methods of these classes are not ours to document for users: pydantic documents its own, and only the
# engine calls a provider's.
INTERFACES = (BaseModel, Provider)


def implements_an_interface(cls, name):
    return any(issubclass(cls, interface) and name in dir(interface) for interface in INTERFACES)


def public_methods(cls):
    """Return a class's public methods by qualified name, with those that it inherits within Coterie."""
    methods = {}
    for name, method in inspect.getmembers(cls, inspect.isroutine):
        if name.startswith("_") or implements_an_interface(cls, name):
            continue
        module = getattr(method, "__module__", None) or ""
        if module.startswith("coterie."):
            methods[method.__qualname__] = method
    return methods


def public_functions():
    """Return every function and method that users are meant to call, by name."""
    functions = public_methods(State) | public_methods(Bus)
    for module in (coterie, coterie.providers, coterie.testing):
        for name in module.__all__:
            export = getattr(module, name)
            if inspect.isclass(export):
                functions |= public_methods(export)
            elif inspect.isfunction(export):
                functions[name] = export
    return functions


FUNCTIONS = public_functions()


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.name != "self"]


def has_section(function, title):
    docstring = inspect.getdoc(function) or ""
    return re.search(rf"^{title}:$", docstring, re.MULTILINE) is not None


def test_few_files_lie_loose_in_the_package():
    loose = [path.name for path in (ROOT / "src" / "coterie").iterdir() if path.is_file()]
    assert len(loose) <= MAX_LOOSE_FILES, loose


def test_the_search_for_public_functions_finds_every_kind():
    assert FUNCTIONS.keys() >= {"run", "forbid_real_calls", "Context.step", "State.wait", "Bus.send"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_spells_out_its_keywords(name):
    for parameter in parameters_of(FUNCTIONS[name]):
        assert "Unpack" not in str(parameter.annotation)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_documents_its_arguments_and_has_an_example(name):
    function = FUNCTIONS[name]
    if parameters_of(function):
        assert has_section(function, "Args")
    assert has_section(function, "Example")


def test_the_architecture_page_names_every_package_and_only_files_that_exist():
    source = Path(coterie.__file__).parent
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`(_\w+/[\w/.]*)`", page))
    packages = {f"{file.parent.name}/" for file in source.glob("_*/__init__.py")}
    assert packages <= named
    assert [path for path in named if not (source / path).exists()] == []
