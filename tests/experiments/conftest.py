import json
import shlex
from pathlib import Path

import pytest
from trial_experiment import TRIAL

import jaxsample as js
from jaxsample.cli import main
from jaxsample.experiments import worker


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command beside `trial/trial.toml`, and gives its status or error, and its output."""

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        return ended.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    Path("trial").mkdir()
    Path("trial/trial.toml").write_text(TRIAL)
    js.save(js.load("asia"), "trial/clinic.bif")
    return run


@pytest.fixture
def asked(monkeypatch):
    """Cells run in this process, where they share kernels. Lists the sizes and seeds measured."""
    asked = []

    def ask(request, **_):
        if request["task"] == "measure":
            asked.append((request["cell"].get("num_draws"), request["seeds"]))
        return json.loads(json.dumps(worker._answer(**json.loads(json.dumps(request)))))

    monkeypatch.setattr(worker, "_ask", ask)
    return asked
