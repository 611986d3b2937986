"""The methods that an experiment can name: their settings, their call, and what is measured.

To add one, write its class and enter it in `METHODS`.
"""

from jaxsample.experiments.methods import cases, networks, topics
from jaxsample.experiments.methods.base import Method

METHODS: dict[str, type[Method]] = {
    "forward": networks.Forward,
    "rejection": networks.Rejection,
    "importance": networks.Importance,
    "gibbs": networks.Gibbs,
    "tempering": networks.Tempered,
    "query": networks.Query,
    "anneal": networks.Anneal,
    "most_probable": networks.MostProbable,
    "learn_structure": cases.LearnStructure,
    "predict": cases.Predict,
    "lda": topics.Lda,
}
