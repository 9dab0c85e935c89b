import json
import sys
from pathlib import Path

import pytest

from gnn_pl.cli.launch import launch


@pytest.fixture
def cli(monkeypatch):
    """Runs a command in this process, which saves seconds of imports. Returns the run's metrics."""

    def run(line, command="train", folder="run"):
        monkeypatch.setenv("HYDRA_FULL_ERROR", "")  # So that it is put back afterwards.
        monkeypatch.setattr(sys, "argv", [command, *line.split(), f"hydra.run.dir={folder}"])
        launch(command)
        path = Path(folder, "metrics.json")
        return json.loads(path.read_text()) if path.exists() else None

    return run
