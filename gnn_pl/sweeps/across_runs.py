"""What a sweep's runs show together: out-of-fold scores, and how stable their findings are."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from gnn_pl.core.errors import InputError
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.bootstrap import bootstrap
from gnn_pl.core.tasks.ranking import mean_recall
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.inference.checkpoint import CORRUPTION_ERRORS, model_description, read_checkpoint
from gnn_pl.report.score_tables import interval_of, show
from gnn_pl.runs.folder import IMPORTANCES, PAIRS, TESTED
from gnn_pl.sweeps.jobs import Job
from gnn_pl.sweeps.summary import Group, Summary
from gnn_pl.sweeps.tables import Section

_TOP, _SHOWN = 5, 12


def out_of_fold(summary: Summary) -> dict[int, pa.Table]:
    """Stack the folds' test predictions of each group's first seed, by the group's row number."""
    pooled = {}
    for number, group in enumerate(summary.groups, 1):
        jobs = [job for job in _jobs_with_file(group, TESTED) if "data.fold" in job.values]
        seeds = ["seed", "data.split_seed"]
        jobs = [job for job in jobs if job.values_of(seeds) == jobs[0].values_of(seeds)]
        if len(jobs) > 1:
            parts = []
            for job in jobs:
                table = _read(job.folder / TESTED)
                parts.append(table.to_pydict() | {"fold": [job.values["data.fold"]] * len(table)})
            pooled[number] = pa.concat_tables(map(pa.table, parts), promote_options="default")
    return pooled


def pooled_scores(summary: Summary, pooled: dict[int, pa.Table]) -> Section:
    """Score each table of `out_of_fold` as a whole, with bootstrap intervals."""
    rows = []
    for number, table in pooled.items():
        job = _jobs_with_file(summary.groups[number - 1], TESTED)[0]
        scores, folds = _scores(table, job.folder / "model.ckpt"), len(table["fold"].unique())
        start = [str(number), str(folds), f"{len(table):,}"]
        for name in (name for name in scores if "/" not in name):
            rows.append([*start, name, show(name, scores[name]), interval_of(scores, name)])
    note = "Each row is scored once, by the model that did not train on it."
    headings = ["row", "folds", "rows", "score", "value", "95% interval"]
    return Section("Out of fold", note, headings, rows)


def stability(summary: Summary) -> Section:
    """Count in how many runs each column, and each pair, matters."""
    rows = []
    for number, group in enumerate(summary.groups, 1):
        jobs = _jobs_with_file(group, IMPORTANCES)
        if len(jobs) < 2 or not _jobs_with_file(group, TESTED):
            continue
        ranks, pairs = defaultdict(list), Counter[str]()
        for job in jobs:
            found = _read(job.folder / IMPORTANCES).to_pylist()
            important = [r["input"] for r in found if float(r.get("low") or r["importance"]) > 0]
            for rank, name in enumerate(important, 1):
                ranks[name].append(rank)
            path = job.folder / PAIRS
            for pair in _read(path).to_pylist() if path.exists() else ():
                if (both := {pair["first"], pair["second"]}) <= set(important):
                    pairs[" with ".join(sorted(both))] += 1
        ordered = sorted(ranks, key=lambda name: (-len(ranks[name]), np.mean(ranks[name])))
        for name in ordered[:_SHOWN]:
            count, span = len(ranks[name]), f"{min(ranks[name])} to {max(ranks[name])}"
            rows.append([str(number), name, f"{count} of {len(jobs)}", span])
        for name, count in pairs.most_common(_TOP):
            rows.append([str(number), name, f"{count} of {len(jobs)}", ""])
    note = "In how many runs a column's importance exceeds noise, or a pair is among the strongest."
    return Section("Stability", note, ["row", "column or pair", "runs", "ranks"], rows)


def _jobs_with_file(group: Group, name: str) -> list[Job]:
    return [job for job in group.finished if (job.folder / name).exists()]


def _read(path: Path) -> pa.Table:
    """Read a CSV file with every cell as text, since a class may be spelt like a number."""
    lines = csv.ParseOptions(newlines_in_values=True)
    types = dict.fromkeys(csv.open_csv(path, parse_options=lines).schema.names, pa.string())
    as_text = csv.ConvertOptions(column_types=types)
    return csv.read_csv(path, parse_options=lines, convert_options=as_text)


def _scores(table: pa.Table, checkpoint: Path) -> dict[str, float]:
    """Score the predictions as they were written. A task of a user's own gets no scores."""
    try:
        description = model_description(read_checkpoint(checkpoint))
    except (InputError, *CORRUPTION_ERRORS):
        return {}
    if (stored := description["task"])["kind"] not in ("classes", "labels", "regression"):
        return {}
    task = Task(**{key: stored[key] for key in ("kind", "outputs", "columns", "answers")})
    outputs, y, chosen = _as_arrays(table, task)
    weights = _numbers(table, ["weight"])[:, 0] if "weight" in table.column_names else None
    group = description["preprocessor"].get("group")

    def score(rows: np.ndarray) -> dict[str, float]:
        w = None if weights is None else weights[rows]
        found = weighted_scores(task, torch.tensor(outputs[rows]), torch.tensor(y[rows]), w)
        if chosen is None:
            return {name: value for name, value in found.items() if name != "loss"}
        # With class weights, the predicted class need not be the likeliest.
        recalls = []
        for truth, predicted in zip(y[rows].reshape(len(rows), -1).T, chosen[rows].T, strict=True):
            if (known := ~np.isnan(truth)).any():
                counts = None if w is None else w[known]
                recalls.append(mean_recall(truth[known].astype(int), predicted[known], counts))
        if task.has_classes:
            found["accuracy"] = float(np.average(y[rows] == chosen[rows, 0], weights=w))
        return found | {"balanced_accuracy": float(np.mean(recalls))}

    groups = np.array(table[group].to_pylist()) if group in table.column_names else None
    return score(np.arange(len(y))) | bootstrap(score, len(y), outputs.shape[1], groups)


def _as_arrays(table: pa.Table, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Recover the raw outputs, the targets, and any predicted classes from written predictions."""
    truths = [f"true_{name}" for name in task.target_columns]
    prefixes = [f"{name}_" for name in task.outputs] if len(truths) > 1 else [""]
    predictions = [f"{start}prediction" for start in prefixes]
    if task.kind == "regression":
        return _numbers(table, predictions), _numbers(table, truths), None
    names = [task.outputs] if task.has_classes else task.answers or [("0", "1")] * len(truths)
    y, chosen = (
        np.array([_indices(table[c], classes) for c, classes in zip(columns, names, strict=True)]).T
        for columns in (truths, predictions)
    )
    if task.has_classes:
        columns = [f"probability_{name}" for name in task.outputs]
        outputs = np.log(np.nan_to_num(_numbers(table, columns)).clip(min=1e-30))
        return outputs, np.nan_to_num(y[:, 0]).astype(int), chosen
    p = _numbers(table, [f"{start}probability" for start in prefixes]).clip(1e-12, 1 - 1e-7)
    return np.log(p / (1 - p)), y, chosen


def _numbers(table: pa.Table, names: list[str]) -> np.ndarray:
    return np.array([[float(v or "nan") for v in table[name].to_pylist()] for name in names]).T


def _indices(column: pa.ChunkedArray, names: Sequence[str]) -> list[float]:
    # A name that looks like a formula is written after an apostrophe, and 1 may be written 1.0.
    spellings = "'{}", "{}.0", "{}"
    indices = {way.format(name): index for way in spellings for index, name in enumerate(names)}
    return [indices.get(text, np.nan) for text in column.to_pylist()]
