"""The posterior over a network's graph.

`counting` and `scores` give BDeu for sets of variables, and `families` the sets of parents that
they make. `search` anneals `orders` to choose which to score. `graph_chains` then samples `graphs`
from a `shortlist` of those. With blanks, `augmentation` does all this for each way to fill them.
"""
