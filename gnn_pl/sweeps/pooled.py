"""What a sweep's runs show together: out-of-fold scores, and how stable their findings are."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.bootstrap import bootstrap
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.report.table import interval_of, show
from gnn_pl.runs.folder import IMPORTANCES, PAIRS, TESTED
from gnn_pl.sweeps.jobs import Job
from gnn_pl.sweeps.summary import Group, Summary
from gnn_pl.sweeps.tables import Section

_TOP, _SHOWN = 5, 12


def out_of_fold(summary: Summary) -> dict[int, pa.Table]:
    """Stack the folds' test predictions for each row of the summary, of its first seed."""
    pooled = {}
    for number, group in enumerate(summary.groups, 1):
        jobs = [job for job in _having(group, TESTED) if "data.fold" in job.values]
        repeat = ["seed", "data.split_seed"]
        parts = [
            _read(job.folder / TESTED).to_pydict() | {"fold": job.values["data.fold"]}
            for job in jobs
            if job.of(repeat) == jobs[0].of(repeat)
        ]
        if len(parts) > 1:
            for part in parts:
                part["fold"] = [part["fold"]] * len(next(iter(part.values())))
            pooled[number] = pa.concat_tables(map(pa.table, parts), promote_options="default")
    return pooled


def pooled_scores(pooled: dict[int, pa.Table]) -> Section:
    """Score each table of `out_of_fold` as a whole, with bootstrap intervals."""
    rows = []
    for number, table in pooled.items():
        scores, folds = _scores(table), len(table["fold"].unique())
        rows += [
            [
                str(number),
                str(folds),
                f"{len(table):,}",
                name,
                show(name, value),
                interval_of(scores, name),
            ]
            for name, value in scores.items()
            if "/" not in name
        ]
    note = "Each row is scored once, by the model that did not train on it."
    return Section(
        "Out of fold", note, ["row", "folds", "rows", "score", "value", "95% interval"], rows
    )


def stability(summary: Summary) -> Section:
    """Count in how many runs each column, and each pair, matters."""
    rows = []
    for number, group in enumerate(summary.groups, 1):
        if len(jobs := _having(group, IMPORTANCES)) < 2 or not _having(group, TESTED):
            continue
        ranks, pairs = defaultdict(list), Counter[str]()
        for job in jobs:
            for rank, name in enumerate(_columns_that_matter(job), 1):
                ranks[name].append(rank)
            if (path := job.folder / PAIRS).exists():
                pairs.update(
                    " with ".join(sorted([p["first"], p["second"]]))
                    for p in _read(path).to_pylist()
                )
        for name in sorted(ranks, key=lambda name: (-len(ranks[name]), np.mean(ranks[name])))[
            :_SHOWN
        ]:
            own = ranks[name]
            rows.append(
                [str(number), name, f"{len(own)} of {len(jobs)}", f"{min(own)} to {max(own)}"]
            )
        rows += [
            [str(number), pair, f"{n} of {len(jobs)}", ""] for pair, n in pairs.most_common(_TOP)
        ]
    note = (
        "In how many runs a column's importance is beyond noise, or a pair is among the strongest."
    )
    return Section("Stability", note, ["row", "column or pair", "runs", "ranks"], rows)


def _having(group: Group, name: str) -> list[Job]:
    return [job for job in group.finished if (job.folder / name).exists()]


def _read(path: Path) -> pa.Table:
    """Keep every cell as text, since a class may be spelt like a number."""
    lines = csv.ParseOptions(newlines_in_values=True)
    types = dict.fromkeys(csv.open_csv(path, parse_options=lines).schema.names, pa.string())
    return csv.read_csv(
        path, parse_options=lines, convert_options=csv.ConvertOptions(column_types=types)
    )


def _columns_that_matter(job: Job) -> Iterator[str]:
    for row in _read(job.folder / IMPORTANCES).to_pylist():
        if float(row.get("low") or row["importance"]) > 0:
            yield row["input"]


def _scores(table: pa.Table) -> dict[str, float]:
    def numbers(names: list[str]) -> np.ndarray:
        return np.array([[float(v or "nan") for v in table[name].to_pylist()] for name in names]).T

    def starting(start: str) -> list[str]:
        return [name for name in table.column_names if name.startswith(start)]

    truths, weights = (
        starting("true_"),
        numbers(["weight"])[:, 0] if "weight" in table.column_names else None,
    )
    prefixes = [""] if len(truths) == 1 else [f"{name.removeprefix('true_')}_" for name in truths]
    if columns := starting("probability_"):
        task = Task("classes", tuple(name.removeprefix("probability_") for name in columns))
        # A name that a spreadsheet would run has a quotation mark before it in a cell.
        places = {mark + name: i for mark in ("'", "") for i, name in enumerate(task.outputs)}
        y = np.array([places.get(name, -1) for name in table[truths[0]].to_pylist()])
        outputs = np.log(np.nan_to_num(numbers(columns)).clip(min=1e-30))
    elif all(f"{prefix}prediction" in table.column_names for prefix in prefixes):
        if f"{prefixes[0]}probability" in table.column_names:
            return _label_scores(table, truths, prefixes, weights)
        task, y = Task("regression", tuple(truths)), numbers(truths)
        outputs = numbers([f"{prefix}prediction" for prefix in prefixes])
    else:
        return {}
    known = y >= 0 if task.has_classes else slice(None)
    return _with_intervals(
        task, outputs[known], y[known], None if weights is None else weights[known]
    )


def _label_scores(
    table: pa.Table, truths: list[str], prefixes: list[str], weights: np.ndarray | None
) -> dict[str, float]:
    outputs, y = [], []
    for truth, prefix in zip(truths, prefixes, strict=True):
        p = np.array(table[f"{prefix}probability"].to_pylist(), float).clip(1e-12, 1 - 1e-7)
        true, said = (np.array(table[name].to_pylist()) for name in (truth, f"{prefix}prediction"))
        # The likeliest row is predicted yes, unless no row is. Then all are predicted no.
        is_yes = (
            true == said[p.argmax()] if len(set(said)) > 1 or p.min() > 0.5 else true != said[0]
        )
        outputs.append(np.log(p / (1 - p)))
        y.append(np.where(true == "", np.nan, is_yes))
    return _with_intervals(
        Task("labels", tuple(truths)), np.array(outputs).T, np.array(y).T, weights
    )


def _with_intervals(
    task: Task, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> dict[str, float]:
    def score(rows: np.ndarray) -> dict[str, float]:
        pair = torch.from_numpy(outputs[rows]), torch.from_numpy(y[rows])
        return weighted_scores(task, *pair, None if weights is None else weights[rows])

    return score(np.arange(len(y))) | bootstrap(score, *outputs.shape)
