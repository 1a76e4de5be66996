"""The entry point of the `coterie` command."""

import sys


def main() -> None:
    try:
        from . import cli
    except KeyboardInterrupt:
        sys.exit(130)
    cli.main()


if __name__ == "__main__":
    main()
