"""Fails if modules of weebill import each other in a circle, even from inside a function or only for types."""

import graphlib
import sys

import grimp

imports = grimp.build_graph("weebill", cache_dir=None)
# The package itself only names the public objects, and imports each on first use.
needs = {module: imports.find_modules_directly_imported_by(module) for module in imports.modules - {"weebill"}}
try:
    graphlib.TopologicalSorter(needs).prepare()
except graphlib.CycleError as error:
    sys.exit(f"a circle of imports: {' -> '.join(reversed(error.args[1]))}")
