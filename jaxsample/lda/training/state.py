"""What a fit is made of: its settings, and all that each chain needs to carry on.

Everything here is plain NumPy in the caller's order of documents and words, and says nothing
about how a kernel lays its work out. So a state saved on one machine resumes on any other.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from jaxtyping import Float32, Float64, Int32, Int64, Integer, UInt32
from scipy.sparse import csr_array

from jaxsample.lda.training.seeds import SeededTopics

Sampler = Literal["stepped", "exact", "full"]

_LEARN_EVERY = 10


@dataclasses.dataclass(frozen=True)
class Settings:
    """The choices of a fit, with every default resolved. A resumed run follows them.

    Sweeps are numbered from 1; sweep 0 is the random start.
    """

    num_topics: int
    sampler: Sampler
    num_sweeps: int
    """The length of the run that the schedule was made for. A run may stop early or go on."""
    warm_up: int
    """Until this sweep beta stays above its target, and no prior is learned."""
    burn_in: int
    """No sweep up to this one is kept. It is never less than `warm_up`."""
    thin: int
    """After the burn-in every `thin`-th sweep is kept, counted so that `num_sweeps` is one."""
    trace_every: int
    """The log joint is recorded at every multiple of this many sweeps."""
    learn_priors: bool

    def keeps(self, sweep: int) -> bool:
        """Whether `sweep` counts towards the averaged estimates."""
        return sweep > self.burn_in and (sweep - self.num_sweeps) % self.thin == 0

    def learns(self, sweep: int) -> bool:
        """Whether the priors are learned after `sweep`. In the warm-up that would lose topics."""
        since = sweep - self.warm_up
        return self.learn_priors and since >= 0 and since % _LEARN_EVERY == 0

    def tallies(self, sweep: int) -> bool:
        """Whether the trace or the priors need the counts after `sweep`."""
        return self.learns(sweep) or sweep % self.trace_every == 0

    def traced(self, last: int) -> Int64[np.ndarray, " records"]:
        """The sweeps up to `last` at which the log joint is recorded."""
        return np.arange(self.trace_every, last + 1, self.trace_every)


@dataclasses.dataclass(frozen=True, eq=False)
class Chain:
    """One Markov chain after some sweep. Chains number their topics independently."""

    assignments: Integer[np.ndarray, " tokens"]
    """Each token's topic. Tokens run by document, then by word, as `np.repeat(indices, data)`."""
    topic_word_counts: Int32[np.ndarray, "topics words"]
    doc_topic_counts: Int32[np.ndarray, "documents topics"]
    alpha: Float64[np.ndarray, " topics"]
    """The prior count of each topic in a document: the one given, or the one learned so far."""
    beta: float
    """The prior count of each word in a topic. This is the target, also during the warm-up."""
    topic_word_sum: Float32[np.ndarray, "topics words"]
    """The sum over the kept sweeps of E[topics | assignments]."""
    doc_topic_sum: Float32[np.ndarray, "documents topics"]
    """The sum over the kept sweeps of E[proportions | assignments]."""
    log_joint: Float64[np.ndarray, " records"]
    """log p(words, assignments | alpha, beta) at each of `FitState.traced_sweeps`."""

    @classmethod
    def unstarted(cls, counts: csr_array, alpha: np.ndarray, beta: float) -> Self:
        """A chain at sweep 0. Its arrays are placeholders that take no memory."""
        (num_documents, num_words), num_topics = counts.shape, len(alpha)
        assignments = np.broadcast_to(np.uint8(0), counts.data.sum())
        by_word = np.broadcast_to(np.int32(0), (num_topics, num_words))
        by_document = np.broadcast_to(np.int32(0), (num_documents, num_topics))
        sums = by_word.view(np.float32), by_document.view(np.float32)
        return cls(assignments, by_word, by_document, alpha, beta, *sums, np.empty(0))

    def topic_word(self) -> Float64[np.ndarray, "topics words"]:
        """The posterior mean of the topics: over the kept sweeps, or else given the last one."""
        return _estimate(self.topic_word_sum, self.topic_word_counts, self.beta)

    def doc_topic(self) -> Float64[np.ndarray, "documents topics"]:
        """The posterior mean of the proportions, as `topic_word`."""
        return _estimate(self.doc_topic_sum, self.doc_topic_counts, self.alpha)

    def to_arrays(self, number: int) -> dict[str, np.ndarray]:
        return {f"chain{number}.{name}": np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, np.ndarray],
        number: int,
        counts: csr_array,
        settings: Settings,
        sweep: int,
    ) -> Self:
        """The inverse of `to_arrays`. The kernels check no index, so a misfit is a ValueError."""
        (num_documents, num_words), num_topics = counts.shape, settings.num_topics
        shapes = {
            "assignments": (counts.data.sum(),),
            "topic_word_counts": (num_topics, num_words),
            "topic_word_sum": (num_topics, num_words),
            "doc_topic_counts": (num_documents, num_topics),
            "doc_topic_sum": (num_documents, num_topics),
            "alpha": (num_topics,),
            "beta": (),
            "log_joint": settings.traced(sweep).shape,
        }
        fields = {name: arrays[f"chain{number}.{name}"] for name in shapes}
        for name, shape in shapes.items():
            if fields[name].shape != shape:
                raise ValueError(f"{name} has the wrong shape")
        chain = cls(beta=float(fields.pop("beta")), **fields)
        if not 0 <= chain.assignments.min() <= chain.assignments.max() < num_topics:
            raise ValueError("a token has no valid topic")
        if not all(0 < prior < np.inf for prior in (*chain.alpha, chain.beta)):
            raise ValueError("a prior is not positive")
        return chain


@dataclasses.dataclass(frozen=True, eq=False)
class FitState:
    """A fit after `sweep` sweeps: its results, and enough to resume it bit for bit."""

    settings: Settings
    key: UInt32[np.ndarray, " 2"]
    sweep: int
    counts: csr_array
    """The training corpus, documents by words."""
    chains: tuple[Chain, ...]
    seeds: SeededTopics | None = None

    @property
    def traced_sweeps(self) -> Int64[np.ndarray, " records"]:
        """The sweeps at which the log joint was recorded."""
        return self.settings.traced(self.sweep)

    @property
    def log_joint(self) -> Float64[np.ndarray, "chains records"]:
        return np.stack([chain.log_joint for chain in self.chains])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The whole state as named arrays that need no pickle."""
        arrays = {
            "settings": np.array(json.dumps(dataclasses.asdict(self.settings))),
            "key": self.key,
            "sweep": np.array(self.sweep),
            "num_chains": np.array(len(self.chains)),
            **{f"counts.{part}": np.asarray(getattr(self.counts, part)) for part in _SPARSE_PARTS},
            **(self.seeds.to_arrays() if self.seeds else {}),
        }
        for number, chain in enumerate(self.chains):
            arrays |= chain.to_arrays(number)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `to_arrays`. Other arrays raise KeyError, TypeError or ValueError."""
        data, indices, indptr, shape = (arrays[f"counts.{part}"] for part in _SPARSE_PARTS)
        counts = csr_array((data, indices, indptr), shape=(int(shape[0]), int(shape[1])))
        counts.check_format()
        settings, sweep = Settings(**json.loads(str(arrays["settings"]))), int(arrays["sweep"])
        numbers = range(int(arrays["num_chains"]))
        chains = tuple(Chain.from_arrays(arrays, n, counts, settings, sweep) for n in numbers)
        seeds = SeededTopics.from_arrays(arrays, counts.shape[1], settings.num_topics)
        return cls(settings, arrays["key"], sweep, counts, chains, seeds)


_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def _estimate(kept_sum: np.ndarray, counts: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
    weights = kept_sum.astype(np.float64) if kept_sum.any() else counts + prior
    weights /= weights.sum(axis=1, keepdims=True)
    return weights
