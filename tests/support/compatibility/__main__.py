"""Adds to what every later release must keep. From the tests folder:

python -m support.compatibility surface    lists the new public names, declarations, flags and fields
python -m support.compatibility files      writes the files of each new source in sources.py
"""

import argparse

from support.compatibility import LISTING, files, sources, surface

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("what", choices=("surface", "files"))
parser.add_argument("--rewrite", action="store_true", help="start afresh, which breaks the promise once it is released")
arguments = parser.parse_args()

if arguments.what == "surface":
    listed, present = surface.listed(), surface.present()
    kept = present if arguments.rewrite else present | listed
    LISTING.write_text("".join(f"{entry}\n" for entry in sorted(kept)))
    print(f"{len(kept - listed)} entries added, {len(listed - kept)} removed")
else:
    for source in sources.SOURCES:
        if arguments.rewrite or source.__name__ not in files.names():
            files.write(source)
            print(f"wrote {source.__name__}")
