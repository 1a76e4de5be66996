"""The commands. Each is a function in a module of the same name, and is listed in `app.COMMANDS`.

A command's parameters are its arguments and options, and its docstring is its help text.

`coterie --help` and Tab import all of these modules. A command therefore imports a package that only it
needs, such as the one for batches, inside its function.
"""
