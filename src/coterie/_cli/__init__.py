"""The `coterie` command.

`app` builds the command from the functions in `commands`, which has a module for each. They share:

- `options` and `completion`: the arguments that several commands take, and what Tab offers for them.
- `output`: results on standard output, and messages on standard error.
- `errors`: the exit codes, and the one place where an error becomes a message.
- `teams`: loading the team that an argument or a recorded run names.
- `foreground`, `run_report` and `trace_files`: driving one run, and showing how it went.
- `batch_progress`: driving the many runs of a batch or a comparison.

Commands that only read a store, such as `runs` and `show`, start quickly because they do not import the
runtime. So `options`, `completion`, `output` and `errors` must not import it either.
"""

from coterie._cli.app import main, make_app

__all__ = ["main", "make_app"]
