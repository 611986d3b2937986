"""Fitting: schedules, priors and checkpoints."""
