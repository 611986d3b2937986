"""Count right, refused and wrong answers. The exit status is 1 if any is wrong.

Usage: python -m benchmarks.differential [GROUP|FAMILY]... [--seeds N] [--routes ROUTE...]
"""

import argparse
import collections
import importlib
import pkgutil
import sys
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks.differential.trials import OUTCOMES, judge
from benchmarks.harness import heading, row


def families(wanted: list[str]) -> dict:
    found = {}
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            group = getattr(importlib.import_module(f"{__package__}.{module.name}"), "FAMILIES", {})
            found |= {n: f for n, f in group.items() if not wanted or {n, module.name} & {*wanted}}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--routes", nargs="+")
    options, faults = parser.parse_args(), []
    heading("Differential", "Family", "Right", "Refused", "Wrong", "Answered, %", "CPU seconds")
    for name, generate in families(options.names).items():
        counts, start = collections.Counter(), time.process_time()
        for seed in range(options.seeds):
            case = generate(np.random.default_rng(seed))
            for route in (r for r in case.routes if r in (options.routes or case.routes)):
                counts[outcome := judge(case, route, jax.random.key(seed))] += 1
                if outcome != "right":
                    faults.append((outcome, f"{name}, seed {seed}, by {route}"))
        answered = 100 * (1 - counts["refused"] / max(1, counts.total()))
        row(name, *(counts[outcome] for outcome in OUTCOMES), answered, time.process_time() - start)
    for outcome, trial in sorted(faults):
        print(f"{outcome}: {trial}")
    sys.exit(any(outcome == "wrong" for outcome, _ in faults))


if __name__ == "__main__":
    main()
