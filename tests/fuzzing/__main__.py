"""Compare onepass with NumPy on random programs, and print each failure, shrunk, as a test."""

import argparse
import os
import sys
import tempfile
import time

from formula_loops import PROCESSORS

from fuzzing.campaign import Sandbox
from fuzzing.forms import FORMS
from fuzzing.generator import Program
from onepass.options import BACKENDS


def main():
    parser = argparse.ArgumentParser("python -m fuzzing", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--largest", type=int, default=300, help="the most elements in a program's first array")
    parser.add_argument("--backend", choices=BACKENDS, default="cpu")
    parser.add_argument("--processor", choices=PROCESSORS, default="host")
    parser.add_argument("--tame", action="store_true", help="only the forms that make kernels, on whole numbers")
    parser.add_argument("--only", nargs="+", choices=FORMS, metavar="FAMILY", help=", ".join(FORMS))
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    given = parser.parse_args()
    kind = {"tame": given.tame, "only": given.only}
    failures, start = 0, time.monotonic()
    with tempfile.TemporaryDirectory() as cache, Sandbox() as sandbox:
        os.environ["ONEPASS_CACHE_DIR"] = cache
        for done, seed in enumerate(range(given.start, given.start + given.count), 1):
            if given.show:
                print(Program(seed, given.largest, **kind).source, end="\n\n")
                continue
            if report := sandbox.try_seed(seed, given.largest, given.backend, given.processor, **kind):
                failures += 1
                print(report, flush=True)
            if done % 500 == 0 or done == given.count:
                print(f"# {done} programs, {failures} failures, {time.monotonic() - start:.0f} s", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
