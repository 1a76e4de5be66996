"""The entry point of the `coterie` command."""

import signal
import sys


def main() -> None:
    """Run the command, and keep a Ctrl-C at its very start or end from printing a traceback."""
    try:
        from coterie import _cli
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    try:
        _cli.main()
    finally:
        # From here on, Ctrl-C ends the process at once, and raises nothing in the handlers that tidy up.
        signal.signal(signal.SIGINT, signal.SIG_DFL)


if __name__ == "__main__":
    main()
