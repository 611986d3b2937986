"""Gibbs sampling. `kernel` has the algorithm, `public` its checked front, `sampler` `js.gibbs`."""
