"""W&B, offline, checked by reading back the files that `wandb sync` would upload."""

import json
import struct
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests.helpers import run_command

QUICK = ("data=toy", "logger=wandb", "search.generations=20", "trainer.max_epochs=2")


def records(folder):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, with records that may span them."""
    (path,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    content, place, pieces, found = path.read_bytes(), 7, b"", []
    while place < len(content):
        if (left := -place % 32768) and left < 7:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        pieces, place = pieces + content[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            found.append(Record.FromString(pieces))
            pieces = b""
    return found


def of_kind(found, kind):
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def values(items):
    return [("/".join(item.nested_key) or item.key, json.loads(item.value_json)) for item in items]


@pytest.mark.slow
def test_each_job_of_a_sweep_is_a_whole_run_and_a_failed_one_is_closed_as_failed():
    line = "seed=0,1", "optimizer.lr=1e30,0.01", *QUICK, "hydra.sweep.dir=sweep"
    run_command("train", "-m", *line, check=False)
    assert [of_kind(records(f"sweep/{job}"), "exit")[0].exit_code for job in (0, 2)] == [1, 1]
    runs = []
    for seed, folder in enumerate(("sweep/1", "sweep/3")):
        found = records(folder)
        runs.append(of_kind(found, "run")[0])
        config = dict(values(item for part in of_kind(found, "config") for item in part.update))
        assert (config["seed"], config["search"]["generations"]) == (seed, 20)
        history = values(item for row in of_kind(found, "history") for item in row.item)
        names = [name for name, _ in history]
        assert (names.count("search/objective"), names.count("train/sampled_energy")) == (20, 2)
        metrics = json.loads(Path(folder, "metrics.json").read_text())
        assert {name: dict(history)[name] for name in metrics} == pytest.approx(metrics)
        (artifact,) = of_kind(found, "artifact")
        assert [entry.path for entry in artifact.manifest.contents] == ["structure.npz"]
        assert of_kind(found, "exit")[0].exit_code == 0
    assert runs[0].run_id != runs[1].run_id
    assert runs[0].run_group == runs[1].run_group != ""


@pytest.mark.slow
def test_without_a_key_it_logs_offline_and_says_how_to_sync(monkeypatch, server, tmp_path):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", server.url.rstrip("/"))
    line = *QUICK, "report=false", "hydra.run.dir=run"
    assert "wandb sync" in run_command("train", *line).stdout
    assert of_kind(records("run"), "exit")[0].exit_code == 0
