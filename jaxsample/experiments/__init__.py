"""Experiment files: run a grid of settings, record it, and repeat it elsewhere."""

from jaxsample.experiments.running import run
from jaxsample.experiments.verifying import verify

__all__ = ["run", "verify"]
