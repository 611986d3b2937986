"""A learned structure: the probability of each arc, and the best graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsample.core.display import Bar, counted, first_of, html_table, listed, printable, shortened
from jaxsample.learning.coding import describe_blanks
from jaxsample.learning.structure.dags import Graph
from jaxsample.learning.structure.graph_chains import GraphPosterior
from jaxsample.models.bayes import BayesNet
from jaxsample.results.estimate import Verdict, warn_unless

_ARCS_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class LearnedStructure:
    best: BayesNet
    """The best graph that was found, with the posterior mean of its tables."""
    posterior: GraphPosterior
    compelled: Graph
    """The arcs of `best` that point the same way in every graph that is equivalent to it."""
    num_cases: float
    blanks: dict[str, int]
    """How many cases lack each variable, if any do. The most come first."""
    left_out: tuple[str, ...]
    """The columns that are no variables, such as IDs."""

    @property
    def verdict(self) -> Verdict:
        """Whether the arcs' probabilities can be trusted."""
        return self.posterior.verdict

    @property
    def score(self) -> float | None:
        """log P(cases | the graph of `best`) under BDeu. With blanks it has no closed form."""
        return self.posterior.score

    def arcs(self) -> pd.DataFrame:
        """A row for each `parent` and `child`, the likeliest arc first.

        `probability` is that of this arc, with its Monte Carlo `stderr`, and `either_way` that of
        this arc or its reverse. `in_best` marks the arcs of `best`, and `reversible` those of them
        whose direction no amount of such data could tell.
        """
        warn_unless(self.verdict)
        return self._table()

    def notes(self) -> list[str]:
        """What a reader of the arcs should know, in plain words."""
        reversible = (self.posterior.best & ~self.compelled).sum()
        notes = {
            f"The direction of {reversible:,} of the best graph's "
            f"{self._arcs} is not identified: graphs that turn "
            "them round fit any data equally well.": reversible,
            "An arc is a dependence, and need not be a cause.": self.posterior.best.any(),
            describe_blanks(self.blanks): self.blanks,
            f"Not taken as variables: {listed(self.left_out)}.": self.left_out,
            printable(f"{'Unreliable. ' * (not self.verdict)}{self.verdict}"): True,
        }
        return [note for note, applies in notes.items() if applies]

    def __repr__(self) -> str:
        rows, omitted = self._shown()
        lines = [f"  {arc}: {p:.2f} ({either:.2f} either way)" for arc, p, either in rows]
        return "\n".join(filter(None, [self._title, *lines, omitted, *self.notes()]))

    def _repr_html_(self) -> str:
        rows, omitted = self._shown()
        cells: list[list[str | Bar]] = [
            [arc, f"{p:.2f}", Bar(p), f"{either:.2f}"] for arc, p, either in rows
        ]
        header = ["arc", "probability", "", "either way"]
        return html_table(self._title, header, cells, omitted, *self.notes())

    @property
    def _arcs(self) -> str:
        return counted(int(self.posterior.best.sum()), "arc")

    @property
    def _title(self) -> str:
        variables = counted(len(self.best), "variable")
        return f"{self._arcs} among {variables}, from {counted(round(self.num_cases), 'case')}"

    def _shown(self) -> tuple[list[tuple[str, Any, Any]], str]:
        arcs = self._table().query("in_best")
        rows = [
            (f"{shortened(arc.parent)} -> {shortened(arc.child)}", arc.probability, arc.either_way)
            for arc in arcs.head(_ARCS_SHOWN).itertuples()
        ]
        return rows, first_of(len(rows), len(arcs), "arc")

    def _table(self) -> pd.DataFrame:
        names, (probabilities, stderrs, _, best, _) = np.array(self.best.variables), self.posterior
        pairs = np.nonzero(~np.eye(len(names), dtype=bool))
        columns = {
            "probability": probabilities,
            "stderr": stderrs,
            "either_way": np.minimum(probabilities + probabilities.T, 1),
            "in_best": best,
            "reversible": best & ~self.compelled,
        }
        table = pd.DataFrame({"parent": names[pairs[0]], "child": names[pairs[1]]})
        table = table.assign(**{name: matrix[pairs] for name, matrix in columns.items()})
        return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)
