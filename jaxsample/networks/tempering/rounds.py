"""One round: anneal some blocks of populations along every path, and tally their particles."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float64, Int, UInt

from jaxsample.core import portable
from jaxsample.core.bits import Purpose, derive
from jaxsample.networks.tempering.blocks import Tally
from jaxsample.networks.tempering.modes import classify
from jaxsample.networks.tempering.running import Annealer
from jaxsample.networks.tempering.strata import Strata

_MOST_RESTS, _STEPS_PER_REST = 16, 4


class Particles(NamedTuple):
    """Those of one path that count."""

    values: UInt[np.ndarray, "target particle"]
    log_weights: Float64[np.ndarray, " particle"]
    blocks: Int[np.ndarray, " particle"]


def run_round(
    annealer: Annealer, strata: Strata, numbers: range, targets: np.ndarray, *, rests: bool
) -> tuple[Tally, list[Particles]]:
    """With `rests`, particles are tallied again after further steps at the end of their path.

    Those cost little beside the path, and even out the noise within a mode.
    """
    target, count, size = annealer.target, len(numbers), annealer.size
    sizes, kept = target.problem.sizes[targets], []
    runs = list(map(annealer.run, strata.paths, (count * copies for copies in strata.copies)))
    log_units = np.hstack([run.log_totals.reshape(count, -1) for run in runs]).max(axis=1)
    masses = np.zeros((count, len(runs), len(strata.owners)))
    hits, squares = np.zeros((count, sizes.sum())), np.zeros(count)
    for number, run in enumerate(runs):
        per_block = run.families.size // count
        blocks, families = np.arange(count).repeat(per_block), np.zeros(run.families.size)
        logs = run.log_totals.repeat(size) - portable.log(np.array(per_block))
        length = int(np.clip(rests * run.path.num_steps // _STEPS_PER_REST, 1, _MOST_RESTS))
        for values in itertools.islice(run.snapshots, length):
            modes = classify(target, strata.modes.scores, values)
            weights = np.exp(logs - log_units[blocks]) / length * target.possible(values)
            np.add.at(masses[:, number], (blocks, modes), weights)
            weights *= strata.owners[modes] == number
            whole = target.completed(derive(annealer.new_key(), Purpose.FORWARD), values)[targets]
            hits += _hits(whole, sizes, weights.reshape(count, -1))
            families += np.bincount(run.families, weights, len(weights))
        squares += np.bincount(blocks, families**2)
        found = whole, logs, blocks + numbers.start
        kept.append(Particles(*(part[..., weights > 0] for part in found)))
    return Tally(log_units, masses, hits, np.sqrt(squares)), kept


def _hits(
    values: UInt[np.ndarray, "target particle"],
    sizes: Int[np.ndarray, " target"],
    weights: Float64[np.ndarray, "block member"],
) -> Float64[np.ndarray, "block cell"]:
    firsts, parts = (np.cumsum(sizes) - sizes)[:, None], np.split(values, len(weights), axis=1)
    return np.array([
        np.bincount((part + firsts).ravel(), np.tile(own, len(sizes)), sizes.sum())
        for part, own in zip(parts, weights, strict=True)
    ])  # fmt: skip
