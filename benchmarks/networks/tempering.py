"""How often tempering's 95% intervals cover the truth, on one model of each frustrated family.

Usage: python -m benchmarks.networks.tempering [KEYS]
"""

import sys
import time

import jax
import numpy as np

import jaxsample as js
from benchmarks.differential.frustrated import FAMILIES
from benchmarks.harness import heading, row


def main(num_keys: int = 40) -> None:
    columns = "Answered", "Marginals covered, %", "log Z covered, %", "Its error", "CPU seconds"
    heading("Tempering", "Family", *columns)
    for name, generate in FAMILIES.items():
        case, results, start = generate(np.random.default_rng(0)), [], time.process_time()
        for seed in range(num_keys):
            try:
                results.append(case.routes["tempering"](jax.random.key(seed))[:2])
            except js.UnreliableAnswerError:
                continue
        values, errors = np.swapaxes(results, 0, 1)
        covered = 100.0 * (np.abs(values - case.truth) <= 1.96 * errors)
        seconds = (time.process_time() - start) / num_keys
        shares = covered[:, :-1].mean(), covered[:, -1].mean()
        row(name, f"{len(results)} of {num_keys}", *shares, errors[:, -1].mean(), seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
