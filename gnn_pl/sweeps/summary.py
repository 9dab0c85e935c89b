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
FACTS = ("connections", "train/gaussian_noise")  # Shown beside the scores, and not compared.


@dataclass
class Estimate:
    """Of a mean. The spread and the interval need two values or more, and are otherwise NaN."""

    values: Sequence[float]

    @property
    def mean(self) -> float:
        return float(np.mean(self.values)) if self.values else np.nan

    @property
    def deviation(self) -> float:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else np.nan

    @property
    def interval(self) -> tuple[float, float]:
        """Student's, at 95%."""
        count = max(len(self.values), 2)
        half = float(stats.t.ppf(0.975, count - 1)) * self.deviation / count**0.5
        return self.mean - half, self.mean + half


@dataclass(eq=False)
class Group:
    """The jobs that differ only by their seed, split or fold."""

    jobs: list[Job]

    def of(self, keys: Sequence[str]) -> tuple[str, ...]:
        return self.jobs[0].of(keys)

    @property
    def finished(self) -> list[Job]:
        return [job for job in self.jobs if not job.problem]

    def by_repeat(self, metric: str) -> dict[tuple[str, ...], float]:
        return {job.repeat: job.metrics[metric] for job in self.finished if metric in job.metrics}

    def estimate(self, metric: str) -> Estimate:
        return Estimate(list(self.by_repeat(metric).values()))

    def minus(self, other: "Group", metric: str) -> Estimate:
        """The differences within the repeats that both have."""
        ours, theirs = self.by_repeat(metric), other.by_repeat(metric)
        return Estimate([ours[repeat] - theirs[repeat] for repeat in ours if repeat in theirs])


class Summary:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        known = [job for job in jobs if job.values]
        keys = dict.fromkeys(key for job in known for key in job.values)
        varying = [key for key in keys if len({job.values.get(key, "") for job in known}) > 1]
        self.repeats = [key for key in varying if key in REPEATS]
        self.varying = [key for key in varying if key not in REPEATS]
        groups: dict[tuple[str, ...], Group] = {}
        for job in known:
            groups.setdefault(job.of(self.varying), Group([])).jobs.append(job)
        self.groups = list(groups.values())

    @cached_property
    def axes(self) -> list[str]:
        """Settings that tell the groups apart, those that were typed first. The rest follow."""
        typed = {key for job in self.jobs for key in job.typed}
        axes: list[str] = []
        for key in sorted(self.varying, key=lambda key: (key not in typed, "." in key)):
            if self._kinds([*axes, key]) > self._kinds(axes):
                axes.append(key)
        return axes

    @cached_property
    def columns(self) -> list[str]:
        """The axes, and each choice that changed with them, as the rule does with the model."""
        return [key for key in self.varying if key in self.axes or "." not in key]

    def _kinds(self, keys: Sequence[str]) -> int:
        return len({group.of(keys) for group in self.groups})

    def pairs(self) -> list[tuple[Group, Group]]:
        """Each group with the first that differs from it in one axis, for every such axis.

        Where there is none, as in a random sweep, it goes with the first group on the same data.
        """
        pairs = []
        groups = [group for group in self.groups if group.finished]
        for group in groups:
            peers = [other for other in groups if other.of(_OTHER_TASK) == group.of(_OTHER_TASK)]
            firsts = []
            for axis in self.axes:
                rest = [key for key in self.axes if key != axis]
                firsts.append(next(other for other in peers if other.of(rest) == group.of(rest)))
            others = [other for other in firsts if other is not group] or peers[:1]
            pairs += [(group, other) for other in others if other is not group]
        return pairs

    @cached_property
    def all_metrics(self) -> list[str]:
        return list(dict.fromkeys(name for job in self.jobs for name in job.metrics))

    def metrics(self, asked: Sequence[str]) -> list[str]:
        """By default each task's score, and for accuracy also that under each kind of noise."""
        for name in asked:
            if name not in self.all_metrics:
                raise InputError(
                    f"No run has the metric {name}. {suggestion(name, self.all_metrics)}"
                )
        chosen: list[str] = []
        for job in self.jobs:
            # A task's main score is the first after its loss.
            score = next((k[4:] for k in job.metrics if k[:4] == "val/" and k != "val/loss"), None)
            noisy = [k for k in job.metrics if k.startswith("test/") and k.endswith("/accuracy")]
            if "majority/test/loss" in job.metrics:  # Accuracy says little where a class is rare.
                noisy += ["test/auc", "test/loss"] if score == "accuracy" else ["test/rmse"]
            usual = [f"val/{score}", f"test/{score}", *noisy] if score else ["search/objective"]
            chosen += [name for name in usual if name in job.metrics]
        facts = [name for name in FACTS if name in self.all_metrics]
        return list(asked or dict.fromkeys([*chosen, *facts]))
