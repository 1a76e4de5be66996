"""Lets the Python reference document the types that users are handed but cannot import.

With this extension, a page writes `::: coterie.State`, and so names no private module.
"""

import griffe

# The classes to document, under the private package that defines them.
HANDED = {
    "_types": ["Failure", "Message", "Reply", "ToolCall", "ToolResult", "ToolSchema"],
    "_team": ["Bus", "Mail", "State", "Write"],
    "_memory": ["Hit"],
    "_batch": ["Batch", "Row"],
    "_evaluation": ["Arm", "Comparison", "Pair"],
    "_server": ["App"],
}


class HandedTypes(griffe.Extension):
    def on_package(self, *, pkg, **_):
        if pkg.name != "coterie":
            return
        for package, names in HANDED.items():
            for name in names:
                pkg.set_member(name, griffe.Alias(name, find_class(pkg[package], name)))


def find_class(package, name):
    """Return the class of this name, from whichever module of the package defines it."""
    for module in package.modules.values():
        found = module.members.get(name)
        if found is not None and not found.is_alias:
            return found
    raise LookupError(f"{package.path} defines no {name}. Update HANDED in docs/handed_types.py.")
