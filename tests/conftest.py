import json
import os
import shlex
import sys
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch

from gnn_pl.cli.launch import launch

# Real data sets, in the layout of `data_dir`. Read before `isolation` hides the variable.
REAL_DATA = os.environ.get("GNN_PL_DATA")


@pytest.fixture
def real_data():
    def folder(name):
        if not (REAL_DATA and Path(REAL_DATA, name).is_dir()):
            pytest.skip(f"needs the real {name} files in $GNN_PL_DATA/{name}")
        return REAL_DATA

    return folder


@pytest.fixture
def one_thread_then_two():
    """Calls a function under each thread count, and returns both results."""
    before = torch.get_num_threads()

    def both(function):
        return [(torch.set_num_threads(count), function())[1] for count in (1, 2)]

    yield both
    torch.set_num_threads(before)


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests[self.path] += 1
        if self.server.requests[self.path] <= self.server.failures:
            self.send_error(503)
        elif self.server.cut:  # It sends that many bytes at a time, and takes up where it left off.
            content = Path(self.translate_path(self.path)).read_bytes()
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start : start + self.server.cut])
        else:
            super().do_GET()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `server.folder` at `server.url`, after `server.failures` errors for each file."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("gnn_pl.data.datasets.download.sleep", lambda seconds: None)
    folder = tmp_path / "served"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as running:
        running.folder, running.url = folder, f"http://127.0.0.1:{running.server_port}/"
        running.requests, running.failures, running.cut = Counter(), 0, 0
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def cli(monkeypatch):
    """Runs a command in this process, which saves seconds of imports. Returns the run's metrics."""

    def run(line, command="train", folder="run", report=False):
        monkeypatch.setenv("HYDRA_FULL_ERROR", "")  # So that it is put back afterwards.
        arguments = shlex.split(line)
        if folder and command in ("train", "search") and not line.startswith("resume="):
            arguments += [f"hydra.run.dir={folder}", f"report={report}"]
        monkeypatch.setattr(sys, "argv", [command, *arguments])
        launch(command)
        path = Path(folder or "", "metrics.json")
        return json.loads(path.read_text()) if path.exists() else None

    return run
