"""The `weebill` program, and `python -m weebill`."""

import signal
import sys


def main() -> int:
    """Ctrl-C, even during the imports, and SIGTERM end it quietly, after unfinished files are removed."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        from weebill.cli.main import main as run

        return run()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
