"""The experiment that the `command` fixture lays out, and its table."""

import pandas as pd

TRIAL = """
    seeds = [3, 4]
    model = "clinic.bif"
    method = "importance"
    evidence = {xray = "yes", dysp = "yes"}
    [grid]
    num_draws = [100, 1000]
"""


def results(name="trial"):
    return pd.read_csv(f"results/{name}/results.csv", dtype={"digest": str})
