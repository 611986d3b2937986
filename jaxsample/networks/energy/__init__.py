"""Gibbs sampling of energy models, whose numbers may be traced; annealing; and training."""
