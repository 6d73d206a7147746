"""What every later release must keep: the files that open, and the public surface."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
FILES = ROOT / "tests/compatibility/files"
LISTING = ROOT / "tests/compatibility/surface.txt"
