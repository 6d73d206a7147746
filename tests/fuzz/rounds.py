"""How long a round of fuzzing lasts, and where it keeps what it finds."""

import os
from pathlib import Path

SECONDS = float(os.environ.get("WEEBILL_FUZZ_SECONDS", 0))  # of processor time; 0 for the short round
SEED = int(os.environ.get("WEEBILL_FUZZ_SEED", 1))


def folder(target, temporary):
    """A long round goes on from the last one's inputs."""
    path = Path(__file__).parents[2] / "build/fuzz" / target if SECONDS else temporary
    path.mkdir(parents=True, exist_ok=True)
    return path
