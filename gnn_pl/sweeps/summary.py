"""Means over repeats, and paired differences, by the settings that vary."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.sweeps.jobs import REPEATS, Job

# Scores on other rows or of other targets cannot be paired.
_OTHER_TASK = ("command", "data", "data.path", "data.test_path", "data.target", "data version")
NOT_SCORES = ("connections", "train/gaussian_noise")  # Shown beside the scores, and not compared.


@dataclass
class Estimate:
    """The mean of some values. Its standard deviation and interval are NaN for a single value."""

    values: Sequence[float]

    @property
    def mean(self) -> float:
        return float(np.mean(self.values)) if self.values else np.nan

    @property
    def deviation(self) -> float:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else np.nan

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Student's t interval of the mean."""
        count = max(len(self.values), 2)
        half = float(stats.t.ppf(0.975, count - 1)) * self.deviation / count**0.5
        return self.mean - half, self.mean + half


@dataclass(eq=False)
class Group:
    """The jobs that differ only by their seed, split or fold."""

    jobs: list[Job]

    def values_of(self, keys: Sequence[str]) -> tuple[str, ...]:
        """Return the values of these settings, which all of the jobs share."""
        return self.jobs[0].values_of(keys)

    @property
    def finished(self) -> list[Job]:
        return [job for job in self.jobs if not job.problem]

    def _by_repeat(self, metric: str) -> dict[tuple[str, ...], float]:
        scored = (job for job in self.finished if metric in job.metrics)
        return {job.values_of(REPEATS): job.metrics[metric] for job in scored}

    def estimate(self, metric: str) -> Estimate:
        """Estimate a metric's mean over the finished jobs."""
        return Estimate(list(self._by_repeat(metric).values()))

    def minus(self, other: "Group", metric: str) -> Estimate:
        """Estimate the paired difference in a metric, over the repeats that both groups have."""
        first, second = self._by_repeat(metric), other._by_repeat(metric)
        return Estimate([first[repeat] - second[repeat] for repeat in first if repeat in second])


def _matching(groups: list[Group], group: Group, keys: Sequence[str]) -> list[Group]:
    return [other for other in groups if other.values_of(keys) == group.values_of(keys)]


class Summary:
    """A sweep's jobs, grouped by the settings that vary."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        known = [job for job in jobs if job.values]
        keys = dict.fromkeys(key for job in known for key in job.values)
        varying = [key for key in keys if len({job.values.get(key, "") for job in known}) > 1]
        self.repeats = [key for key in varying if key in REPEATS]
        self.varying = [key for key in varying if key not in REPEATS]
        groups: dict[tuple[str, ...], Group] = {}
        for job in known:
            groups.setdefault(job.values_of(self.varying), Group([])).jobs.append(job)
        self.groups = list(groups.values())

    @cached_property
    def axes(self) -> list[str]:
        """A minimal list of settings that tell the groups apart. Explicit settings come first."""
        typed = {key for job in self.jobs for key in job.typed}
        axes: list[str] = []
        for key in sorted(self.varying, key=lambda key: (key not in typed, "." in key)):
            if self._count_distinct([*axes, key]) > self._count_distinct(axes):
                axes.append(key)
        return axes

    @cached_property
    def columns(self) -> list[str]:
        """The axes, and each config group that changed with them, such as a model's rule."""
        return [key for key in self.varying if key in self.axes or "." not in key]

    def _count_distinct(self, keys: Sequence[str]) -> int:
        return len({group.values_of(keys) for group in self.groups})

    def pairs(self) -> list[tuple[Group, Group]]:
        """Pair each group with the first that differs from it in only one axis, for every axis.

        Where there is none, as in a random sweep, pair it with the first group on the same data.
        """
        pairs = []
        groups = [group for group in self.groups if group.finished]
        for group in groups:
            peers = _matching(groups, group, _OTHER_TASK)
            other_axes = ([key for key in self.axes if key != axis] for axis in self.axes)
            firsts = [_matching(peers, group, keys)[0] for keys in other_axes]
            others = [other for other in firsts if other is not group] or peers[:1]
            pairs += [(group, other) for other in others if other is not group]
        return pairs

    @cached_property
    def all_metrics(self) -> list[str]:
        return list(dict.fromkeys(name for job in self.jobs for name in job.metrics))

    def metrics(self, requested: Sequence[str]) -> list[str]:
        """Return the metrics to show. By default: the main scores, and the accuracy under noise."""
        for name in requested:
            if name not in self.all_metrics:
                hint = suggestion(name, self.all_metrics)
                raise InputError(f"No run has the metric {name}. {hint}")
        chosen: list[str] = []
        for job in self.jobs:
            # A task's main score is the first after its loss.
            score = next((k[4:] for k in job.metrics if k[:4] == "val/" and k != "val/loss"), None)
            noisy = [k for k in job.metrics if k.startswith("test/") and k.endswith("/accuracy")]
            if "majority/test/loss" in job.metrics:  # Accuracy says little where a class is rare.
                noisy += ["test/auc", "test/loss"] if score == "accuracy" else ["test/rmse"]
            names = [f"val/{score}", f"test/{score}", *noisy] if score else ["search/objective"]
            chosen += [name for name in names if name in job.metrics]
        others = [name for name in NOT_SCORES if name in self.all_metrics]
        return list(requested or dict.fromkeys([*chosen, *others]))
