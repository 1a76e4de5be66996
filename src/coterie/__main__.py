"""The entry point of the `coterie` command."""

import signal
import sys


def main() -> None:
    try:
        from coterie import _cli
    except KeyboardInterrupt:
        sys.exit(130)
    try:
        _cli.main()
    finally:  # another Ctrl-C would only put a traceback in the middle of tidying up
        signal.signal(signal.SIGINT, signal.SIG_DFL)


if __name__ == "__main__":
    main()
