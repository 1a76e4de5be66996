"""Tells mkdocstrings what it cannot see in the source, for the Python reference."""

import griffe

import coterie
from coterie._foundation.spec import Spec

# The classes that users are handed but cannot import, under the private package that defines them.
HANDED = {
    "_types": ["Failure", "Message", "Reply", "RunWarning", "ToolCall", "ToolResult", "ToolSchema"],
    "_documents": ["Passage"],
    "_team": ["Bus", "Mail", "State", "Write"],
    "_memory": ["Hit"],
    "_batch": ["Batch", "Row"],
    "_evaluation": ["Arm", "ArmQuestion", "ArmWarning", "ChangedCase", "Comparison", "Evaluation", "Pair"],
    "_tuning": ["Point", "Tuning"],
    "_server": ["App"],
}


class PublicFace(griffe.Extension):
    def on_package(self, *, pkg, **_):
        if pkg.name != "coterie":
            return

        # These aliases let a page write `::: coterie.State`, and so name no private module.
        for package, names in HANDED.items():
            for name in names:
                pkg.set_member(name, griffe.Alias(name, find_class(pkg[package], name)))

        # pydantic makes these classes' constructors from their fields, so the source has none to show.
        for name in coterie.__all__:
            exported = getattr(coterie, name)
            if isinstance(exported, type) and issubclass(exported, Spec):
                pkg[name].final_target.set_member("__init__", constructor_of(exported))


def find_class(package, name):
    """Return the class of this name, from whichever module of the package defines it."""
    for module in package.modules.values():
        found = module.members.get(name)
        if found is not None and not found.is_alias:
            return found
    raise LookupError(f"{package.path} defines no {name}. Update HANDED in docs/griffe_extension.py.")


def constructor_of(model):
    """Return an `__init__` that takes the fields of a pydantic model, with the positional ones first."""
    kinds = griffe.ParameterKind
    fields = dict(model.model_fields)
    parameters = [griffe.Parameter("self", kind=kinds.positional_or_keyword)]
    for name in model._positional:
        field = fields.pop(name.lstrip("*"))
        kind = kinds.var_positional if name.startswith("*") else kinds.positional_or_keyword
        parameters.append(griffe.Parameter(name.lstrip("*"), kind=kind, default=default_of(field)))
    for name, field in fields.items():
        parameters.append(griffe.Parameter(name, kind=kinds.keyword_only, default=default_of(field)))
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters))


def default_of(field):
    if field.is_required():
        return None
    return repr(field.get_default(call_default_factory=True))
