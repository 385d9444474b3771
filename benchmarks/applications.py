#!/usr/bin/env python3
"""Put a plain `onepass.jit` on twenty scientific programs, check their answers, and time them beside NumPy.

Each cell is NumPy's time, the speed-up in the steady state, and the first call's time, with '!' for a miss.
"""

import argparse
import copy
import statistics
import sys
import time
from dataclasses import dataclass

import applications_cases as cases
import measuring

import onepass

LARGE_MEAN = 4
LEAST_CALLS, MOST_CALLS = 3, 30


@dataclass
class Timing:
    first: float
    numpy: float = float("inf")
    onepass: float = float("inf")

    @property
    def speed_up(self):
        return self.numpy / self.onepass

    @property
    def is_slower(self):
        return measuring.is_slower(self.onepass, self.numpy)

    def __str__(self):
        return f"{1e3 * self.numpy:9.2f} {self.speed_up:5.2f}x{'!' if self.is_slower else ' '}{1e3 * self.first:6.0f}"


def seconds_on_copies(function, args):
    return measuring.seconds(function, *copy.deepcopy(args))


def measure(name, size, budget):
    """The best times of alternating calls. An apparent miss is timed for longer, since noise only adds time."""
    plain, args = cases.PROGRAMS[name], cases.arguments(name, size)
    jitted = onepass.jit(plain)
    timing = Timing(first=seconds_on_copies(jitted, args))
    cases.check(name, jitted, args)
    for _ in range(measuring.SETTLING_CALLS):
        seconds_on_copies(jitted, args)
    start, calls = time.perf_counter(), 0
    while calls < (MOST_CALLS if timing.is_slower else LEAST_CALLS) or time.perf_counter() - start < budget:
        timing.numpy = min(timing.numpy, seconds_on_copies(plain, args))
        timing.onepass = min(timing.onepass, seconds_on_copies(jitted, args))
        calls += 1
    return timing


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(cases.PROGRAMS), help=f"of {', '.join(cases.PROGRAMS)}")
    parser.add_argument("--sizes", nargs="+", choices=cases.SIZES, default=list(cases.SIZES))
    parser.add_argument("--seconds", type=float, default=0.3, help="to time each program at each size")
    options = parser.parse_args()

    print(f"{'ms':20}" + "".join(f"{size:>9} {'gain':>6} {'first':>6}" for size in options.sizes))
    misses, gains = 0, []
    for name in options.names:
        print(f"{name:20}", end="")
        for size in options.sizes:
            try:
                timing = measure(name, size, options.seconds)
            except AssertionError as error:
                print(f"{'wrong!':>23}", end="")
                print(name, size, error, file=sys.stderr)
                misses += 1
                continue
            print(timing, end="", flush=True)
            misses += timing.is_slower
            if size == "large":
                gains.append(timing.speed_up)
        print()
    if gains:
        mean = statistics.geometric_mean(gains)
        print(f"geometric mean at the large size: {mean:.2f}x (target {LARGE_MEAN}x)")
        misses += mean < LARGE_MEAN and len(options.names) == len(cases.PROGRAMS)
    print(f"{misses} missed")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
