"""The models, corpora and cases that an experiment can name, each with its settings."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from pydantic import Field, StrictBool

import jaxsample as js
from jaxsample.core.archive import counts_fingerprint, fingerprint
from jaxsample.core.bits import Purpose, derive, host_uniforms, key_from_seed
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import FileError, unknown_name
from jaxsample.core.files import expanded
from jaxsample.experiments.schema import (
    Count,
    Measures,
    Number,
    Positive,
    Schema,
    Seed,
    Size,
    checked_by,
    one_of,
)
from jaxsample.formats.edge_lists import FORMATS, EdgeList, load_edge_list
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.examples import EXAMPLES
from jaxsample.models.network import Network


class Input(Schema):
    def load(self, folder: Path) -> Any:
        """The model or corpus. The names of files are relative to `folder`."""
        raise NotImplementedError

    def path(self, folder: Path) -> Path | None:
        """Where it is, unless it is built in."""
        return None

    def hashes(self, loaded: Any, folder: Path) -> dict[str, str]:
        """A fingerprint of a model's numbers or a corpus's counts, and the SHA-256 of its file."""
        hashes = {}
        if isinstance(loaded, Network):
            hashes["fingerprint"] = fingerprint(*loaded.arrays)
        elif isinstance(loaded, EnergyModel):
            hashes["fingerprint"] = fingerprint(*loaded.structure.scopes, *jax.tree.leaves(loaded))
        elif not isinstance(loaded, Path):
            hashes["fingerprint"] = counts_fingerprint(loaded.counts)
        if (path := self.path(folder)) and path.is_file():
            with path.open("rb") as file:
                hashes["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashes

    def objectives(self, folder: Path) -> Callable[[Measures], Measures]:
        """From measured log weights to what they mean for the problem that the input poses."""
        return lambda _: {}


class ModelFile(Input):
    model: str
    format: Annotated[str, one_of(FORMATS)] | None = None

    def path(self, folder: Path) -> Path | None:
        if self.model in EXAMPLES:
            return None
        return _existing(folder / expanded(self.model), [*EXAMPLES, *GENERATORS["model"]])

    def load(self, folder: Path) -> Network | EnergyModel:
        edges = self._edge_list(folder)
        return edges.model if edges else js.load(self.path(folder) or self.model)

    def objectives(self, folder: Path) -> Callable[[Measures], Measures]:
        edges = self._edge_list(folder)
        return lambda measures: {
            name.replace("log_weight", "objective"): float(edges.objective(value))
            for name, value in measures.items()
            if edges and name.endswith("log_weight")
        }

    def _edge_list(self, folder: Path) -> EdgeList | None:
        return load_edge_list(path, self.format) if (path := self.path(folder)) else None


class CasesFile(Input):
    cases: str

    def path(self, folder: Path) -> Path:
        return _existing(folder / expanded(self.cases), [])

    def load(self, folder: Path) -> Path:
        """Only a path keeps a file's states from being taken for declared categories."""
        js.formats.load_table(self.path(folder))
        return self.path(folder)


class CorpusFile(Input):
    corpus: str = Field(exclude=True)
    vocabulary: str | None = Field(None, exclude=True)
    format: str | None = None
    column: str | None = None
    id_column: str | None = None
    rows: str | None = None
    layer: str | None = None
    min_length: Size | None = None
    min_documents: Size | None = None
    max_share: Positive | None = None

    def path(self, folder: Path) -> Path:
        return _existing(folder / expanded(self.corpus), [*GENERATORS["corpus"]])

    def load(self, folder: Path) -> "js.lda.Corpus":
        vocabulary = folder / expanded(self.vocabulary) if self.vocabulary else None
        return js.lda.read_corpus(self.path(folder), vocabulary=vocabulary, **self.arguments)


class Generator(Input):
    input_seed: Seed = Field(0, exclude=True)

    @property
    def key(self) -> np.ndarray:
        return key_from_seed(self.input_seed)


class RandomDag(Generator):
    num_variables: Size
    num_parents: Count | None = None
    num_states: Size | None = None
    window: Size | None = None

    def load(self, folder: Path) -> Network:
        return js.random_dag(self.key, **self.arguments)


def _sides(name: str, value: Any) -> int | list[int]:
    if isinstance(value, list):
        return [require_count(name, side, least=1) for side in value]
    return require_count(name, value, least=1)


class IsingGrid(Generator):
    shape: Annotated[int | list[int], checked_by(_sides)]
    coupling: Number | None = None
    field: Number | None = None
    disorder: Number | None = None
    periodic: StrictBool | None = None

    def load(self, folder: Path) -> Network:
        return js.ising_grid(key=self.key, **self.arguments)


class PottsGrid(IsingGrid):
    num_states: Size

    def load(self, folder: Path) -> Network:
        return js.potts_grid(key=self.key, **self.arguments)


class RandomRbm(Generator):
    num_visible: Size
    num_hidden: Size
    disorder: Number = 0.1

    def load(self, folder: Path) -> EnergyModel:
        shape = self.num_visible, self.num_hidden
        require_memory(32 * math.prod(shape), f"An RBM of {shape} units", "Use fewer.")
        uniforms = host_uniforms(derive(self.key, Purpose.GENERATE), 0, shape)
        return js.RBM(self.disorder * (2 * uniforms - 1))


class PlantedCorpus(Generator):
    num_documents: Size
    num_words: Size
    planted_topics: Size = Field(serialization_alias="num_topics")
    document_length: Size | None = None

    def load(self, folder: Path) -> "js.lda.Corpus":
        return js.lda.generate(self.key, **self.arguments).corpus


GENERATORS: dict[str, dict[str, type[Input]]] = {
    "model": {
        "random_dag": RandomDag,
        "ising_grid": IsingGrid,
        "potts_grid": PottsGrid,
        "rbm": RandomRbm,
    },
    "corpus": {"planted": PlantedCorpus},
}
FILES: dict[str, type[Input]] = {"model": ModelFile, "corpus": CorpusFile, "cases": CasesFile}
"""What any name but a generator's stands for."""


def _existing(path: Path, built_in: list[str]) -> Path:
    if not path.exists():
        hint = f", and {unknown_name('built in', path.name, built_in)}" if built_in else "."
        raise FileError(f"There is no file {path}{hint}")
    return path
