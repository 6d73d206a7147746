"""The `weebill` program, and `python -m weebill`."""

import io
import os
import signal
import sys


def main() -> int:
    """Ctrl-C, even during the imports, and SIGTERM or Ctrl-Break end it quietly, after unfinished files are removed."""
    signal.signal(signal.SIGTERM, _stop)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, _stop)
        for stream in sys.stdout, sys.stderr:  # a pipe or a file would get a code page, which lacks most letters
            if isinstance(stream, io.TextIOWrapper) and not os.environ.get("PYTHONIOENCODING"):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        from weebill.cli.main import main as run

        return run()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _stop(number: int, frame: object) -> None:
    sys.exit(128 + number)


if __name__ == "__main__":
    sys.exit(main())
