"""A sweep's summary as tables: rows of text for people, and columns of numbers for programs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gnn_pl.sweeps.summary import NOT_SCORES, Estimate, Group, Summary


@dataclass
class Section:
    """A table of text, with its title and an explanatory note."""

    title: str
    note: str
    headings: list[str]
    rows: list[list[str]]


def sections(
    summary: Summary, metrics: Sequence[str], others: Sequence[Section] = ()
) -> list[Section]:
    """Return the summary's tables that have any rows, with the `others` after the scores."""
    scores = [name for name in metrics if name not in NOT_SCORES] or metrics
    parts = _means(summary, metrics), _baselines(summary, scores), _differences(summary, scores)
    every = *parts, *others, _dependent_settings(summary), _left_out(summary)
    return [section for section in every if section.rows]


def _baselines(summary: Summary, metrics: Sequence[str]) -> Section:
    tested, rows = [name for name in metrics if name.startswith("test/")], []
    for number, group in enumerate(summary.groups, 1):
        for baseline in ("linear", "boosting", "forest", "majority"):
            cells = [_mean_text(name, group.estimate(f"{baseline}/{name}")) for name in tested]
            rows += [[str(number), baseline, *cells]] * any(cells)
    return Section("Baselines", "On the same test rows.", ["row", "baseline", *tested], rows)


def _means(summary: Summary, metrics: Sequence[str]) -> Section:
    over, rows = " and ".join(summary.repeats) or "seed", []
    for number, group in enumerate(summary.groups, 1):
        done, total = len(group.finished), len(group.jobs)
        runs = str(done) if done == total else f"{done} of {total}"
        scores = [_mean_text(name, group.estimate(name)) for name in metrics]
        rows.append([str(number), *group.values_of(summary.columns), runs, *scores])
    note = f"The mean ± the standard deviation over {over}. Accuracy is in percent."
    return Section("Scores", note, ["row", *summary.columns, "runs", *metrics], rows)


def _differences(summary: Summary, metrics: Sequence[str]) -> Section:
    rows = []
    for group, other in summary.pairs():
        estimates = {name: group.minus(other, name) for name in metrics}
        first, second = (summary.groups.index(g) + 1 for g in (group, other))
        pairs = max(len(estimate.values) for estimate in estimates.values())
        start = [f"{first} - {second}", _change(summary.columns, group, other), str(pairs)]
        rows.append(start + [_interval_text(*item) for item in estimates.items()])
    note = "The mean difference between runs with the same seed and split, with its 95% interval."
    return Section("Paired differences", note, ["rows", "change", "pairs", *metrics], rows)


def _change(keys: Sequence[str], group: Group, other: Group) -> str:
    both = zip(keys, group.values_of(keys), other.values_of(keys), strict=True)
    return ", ".join(f"{key}: {old} → {new}" for key, new, old in both if new != old)


def _dependent_settings(summary: Summary) -> Section:
    """List the settings that changed along with the axes, one a row since there can be dozens."""
    rows = []
    for key in summary.varying:
        if key not in summary.columns:
            numbers: dict[str, list[str]] = {}
            for number, group in enumerate(summary.groups, 1):
                numbers.setdefault(group.values_of([key])[0], []).append(str(number))
            rows.append([key, "; ".join(f"{v} in {', '.join(n)}" for v, n in numbers.items())])
    note = "These changed with the settings above, as through a default."
    return Section("Other settings that differ", note, ["setting", "its value in rows"], rows)


def _left_out(summary: Summary) -> Section:
    keys = [*summary.axes, *summary.repeats]
    rows = [
        [str(job.folder), " ".join(f"{k}={job.values[k]}" for k in keys if k in job.values), why]
        for job in summary.jobs
        if (why := job.problem)
    ]
    note = "These jobs have no part in the figures."
    return Section("Failed, unfinished or repeated", note, ["folder", "settings", "why"], rows)


def _mean_text(metric: str, estimate: Estimate) -> str:
    if not estimate.values:
        return ""
    mean, deviation = (_number(metric, v) for v in (estimate.mean, estimate.deviation))
    constant = metric == "connections" and not estimate.deviation
    return mean if len(estimate.values) == 1 or constant else f"{mean} ± {deviation}"


def _interval_text(metric: str, estimate: Estimate) -> str:
    if not estimate.values:
        return ""
    mean, low, high = (_number(metric, v, "+") for v in (estimate.mean, *estimate.interval))
    return mean if len(estimate.values) == 1 else f"{mean} [{low}, {high}]"


def _number(metric: str, value: float, sign: str = "") -> str:
    if metric.endswith("accuracy"):
        return f"{100 * value:{sign}.2f}"
    digits = 0 if metric == "connections" else 1 if metric.endswith("seconds") else 4
    return f"{value:{sign},.{digits}f}"


def mean_records(summary: Summary) -> list[dict[str, Any]]:
    """Return a record for each group: the settings that vary, and every metric's statistics."""
    records = []
    for group in summary.groups:
        record: dict[str, Any] = {key: group.values_of([key])[0] for key in summary.varying}
        record |= {"runs": len(group.finished), "left_out": len(group.jobs) - len(group.finished)}
        for name in summary.all_metrics:
            found = group.estimate(name)
            record |= _nan_to_none({f"{name}_mean": found.mean, f"{name}_std": found.deviation})
        records.append(record)
    return records


def difference_records(summary: Summary) -> list[dict[str, Any]]:
    """Return a record for each pair of groups and each metric, with the paired difference."""
    return [
        dict(zip(summary.columns, group.values_of(summary.columns), strict=True))
        | {"change": _change(summary.columns, group, other), "metric": name}
        | {"pairs": len(estimate.values), "difference": estimate.mean}
        | _nan_to_none(dict(zip(("low", "high"), estimate.interval, strict=True)))
        for group, other in summary.pairs()
        for name in summary.all_metrics
        if (estimate := group.minus(other, name)).values
    ]


def _nan_to_none(values: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else value for name, value in values.items()}
