import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from gnn_pl import InputError
from gnn_pl.runs.spec import RunSpec
from gnn_pl.sweeps.outputs import report_sweep
from tests.helpers import read_csv

SCORES = {64: [0.90, 0.93, 0.91], 128: [0.92, 0.94, 0.95]}


def job(name, score=None, rows="a", **settings):
    folder = Path("sweep", str(name))
    RunSpec(settings=settings, typed=list(settings), rows=rows).save(folder)
    if score is not None:
        metrics = {"val/accuracy": 0.5, "test/accuracy": score}
        (folder / "metrics.json").write_text(json.dumps(metrics))
    return folder


def grid():
    for neurons, scores in SCORES.items():
        for seed, score in enumerate(scores):
            job(f"{neurons}_{seed}", score, seed=seed, search={"neurons": neurons})


def report(*metrics):
    report_sweep([Path("sweep")], Path("out"), metrics)
    differences = [r for r in read_csv("out/differences.csv") if r["metric"] == "test/accuracy"]
    return read_csv("out/summary.csv"), differences, Path("out/summary.md").read_text()


def test_means_and_paired_intervals_match_scipy(capsys):
    grid()
    means, (difference,), page = report()
    for row, scores in zip(means, SCORES.values(), strict=True):
        found = [float(row[f"test/accuracy_{part}"]) for part in ("mean", "std")]
        assert found == pytest.approx([np.mean(scores), stats.tstd(scores)])
    interval = stats.ttest_rel(SCORES[128], SCORES[64]).confidence_interval()
    assert [float(difference[end]) for end in ("low", "high")] == pytest.approx(list(interval))
    assert all("91.33 ± 1.53" in text for text in (page, capsys.readouterr().out))
    assert Image.open("out/summary_search.neurons.png").width > 500


def test_failed_unfinished_and_repeated_jobs_are_listed_and_not_counted():
    grid()
    (job("failed", seed=3, search={"neurons": 64}) / "error.txt").write_text("It ran out.")
    job("killed", seed=4, search={"neurons": 64})
    job("lone", 0.1, seed=5, search={"neurons": 128})
    job("same", 0.1, seed=0, search={"neurons": 64})
    Path("sweep/empty/.hydra").mkdir(parents=True)
    means, (difference,), page = report()
    assert all(why in page for why in ("It ran out.", "not finished", "It repeats", "no run.json"))
    assert {row["search.neurons"]: row["runs"] for row in means} == {"64": "3", "128": "4"}
    assert difference["pairs"] == "3"


def test_runs_on_a_file_that_changed_are_not_averaged_or_paired():
    job(0, 0.9, rows="a", seed=0)
    job(1, 0.1, rows="b", seed=1)
    means, differences, _ = report()
    assert ([row["data version"] for row in means], differences) == (["1", "2"], [])


def test_a_users_text_stays_text():
    for i, name in enumerate(("=1+1", "<b>a|b</b>")):
        job(i, 0.9, data={"ignore": name})
    means, _, page = report()
    assert not any(row["data.ignore"].startswith("=") for row in means)
    assert r"\<b>a\|b\</b>" in page


def test_a_folder_without_runs_and_an_unknown_metric_are_refused():
    Path("sweep").mkdir()
    with pytest.raises(InputError, match="holds no runs"):
        report()
    grid()
    with pytest.raises(InputError, match=re.escape('Did you mean "test/accuracy"')):
        report("test/acuracy")
