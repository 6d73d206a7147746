"""A long round of random graphs. From the tests folder:

python -m support.random_graphs 2000 [--first SEED] [--variants 2] [--keep DIR]
"""

import argparse
import sys
import traceback
from pathlib import Path

import onnx
from support.random_graphs.check import check, variant_of
from support.random_graphs.generator import generate


def agrees(seed, variants, keep):
    sample = generate(seed)
    for index in range(variants):
        variant = variant_of(sample, seed, index)
        try:
            check(sample, variant)
        except Exception:
            print(f"seed {seed}: {variant}\n{traceback.format_exc(limit=-1)}", flush=True)
            if keep:
                keep.mkdir(parents=True, exist_ok=True)
                onnx.save(sample.model, keep / f"{seed}.onnx")
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int, help="of graphs")
    parser.add_argument("--first", type=int, default=0, help="the first graph's seed")
    parser.add_argument("--variants", type=int, default=2, help="sets of options for each graph")
    parser.add_argument("--keep", type=Path, help="a folder for the graphs that fail")
    arguments = parser.parse_args()
    agreed = 0
    for done in range(1, arguments.count + 1):
        agreed += agrees(arguments.first + done - 1, arguments.variants, arguments.keep)
        if done % 100 == 0 or done == arguments.count:
            print(f"{agreed} of {done} graphs agree", flush=True)
    return agreed != arguments.count


sys.exit(main())
