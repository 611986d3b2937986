"""What an experiment needs of a method."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

import jaxsample as js
from jaxsample.core.archive import fingerprint
from jaxsample.core.bits import key_from_seed
from jaxsample.core.checks import require_count
from jaxsample.experiments.schema import Measures, Schema, checked_by

_Devices = Annotated[int, checked_by(require_count, least=1, most=64)]


class Method(Schema):
    calls: ClassVar[str]
    """The public function that is timed, as `f(key, *inputs, **always, **arguments)`."""
    always: ClassVar[dict[str, Any]] = {}
    takes: ClassVar[tuple[str, ...]] = ("model",)
    """The settings that may name its input. The first that is set does."""

    devices: _Devices | None = Field(None, exclude=True)

    def check(self, given: Any) -> None:
        """Refuse settings that do not fit the input. This comes before any cell runs."""

    def inputs(self, given: Any) -> tuple[Any, ...]:
        """What follows the key in the call. Making it is not timed."""
        return (given,)

    def bind(self, given: Any) -> Callable[[int], Any]:
        """The call on this input, from a seed to a result."""
        function, inputs = operator.attrgetter(self.calls)(js), self.inputs(given)
        return lambda seed: function(key_from_seed(seed), *inputs, **self.always, **self.arguments)

    def digest(self, result: Any) -> str:
        return fingerprint(np.moveaxis(result.values, 0, -1))  # as they lie in memory: no copy

    def num_values(self, result: Any) -> int | None:
        """How many values of variables, or topics of tokens, were drawn, whether kept or not."""
        return None

    def scorer(self, given: Any) -> Callable[[Any], Measures]:
        """From a result to the measures of its quality."""
        return lambda _: {}


def rounded(probabilities: np.ndarray) -> np.ndarray:
    """To 20 binary places, for a digest: machines differ in a float's last bits."""
    return np.rint(probabilities * 2**20).astype(np.int32)
