import json
import shlex
import sys
from pathlib import Path

import pytest

from gnn_pl.cli.launch import launch


@pytest.fixture
def cli(monkeypatch):
    """Runs a command in this process, which saves seconds of imports. Returns the run's metrics."""

    def run(line, command="train", folder="run", report=False):
        monkeypatch.setenv("HYDRA_FULL_ERROR", "")  # So that it is put back afterwards.
        arguments = shlex.split(line)
        if command in ("train", "search") and not line.startswith("resume="):
            arguments += [f"hydra.run.dir={folder}", f"report={report}"]
        monkeypatch.setattr(sys, "argv", [command, *arguments])
        launch(command)
        path = Path(folder, "metrics.json")
        return json.loads(path.read_text()) if path.exists() else None

    return run
