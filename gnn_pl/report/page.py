"""A run's report: one page that needs no other file."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor, nn

from gnn_pl.data.module import DataModule
from gnn_pl.files import write_whole
from gnn_pl.report import figures
from gnn_pl.report.noise import ROWS, noise_curves, outputs_of
from gnn_pl.report.table import fact_rows, score_rows
from gnn_pl.structure import Structure
from gnn_pl.tasks import SCORE_NAMES, log_odds, scorable

_SHOWN_INPUTS = 20


@dataclass
class Picture:
    title: str
    caption: str
    png: bytes

    @property
    def address(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass
class Report:
    """Pictures are added by what a run has: a structure, a trained network, or both."""

    title: str
    data: DataModule
    metrics: Mapping[str, float]
    pictures: list[Picture] = field(default_factory=list)
    tree: list[Any] = field(default_factory=list)
    importance: Mapping[str, float] = field(default_factory=dict)
    importance_method: str = ""

    def add_training(self, network: nn.Module, epochs: Sequence[Mapping[str, float]]) -> None:
        self._add_outcomes(*outputs_of(network, self.data.evaluation("test")[""]))
        score = SCORE_NAMES[self.data.train.task.kind]
        if epochs:
            caption = "The model is that of the epoch that was best on validation rows."
            self._add("Training", caption, figures.training_curves(epochs, score))
        caption = f"On up to {ROWS:,} test rows. This noise played no part in training."
        self._add("Robustness", caption, figures.noise(noise_curves(network, self.data), score))

    def add_structure(self, structure: Structure) -> None:
        history = structure.findings.get("history", np.zeros(0))
        if np.isfinite(history).sum() > 1:
            caption = "The best objective so far. It can drop where a new stage starts."
            self._add("Search", caption, figures.search_curve(history))
        caption = f"Blue where the structure has its {structure.connections:,} connections."
        self._add("Mask", caption, figures.mask(structure))
        if {"relevance", "density"} <= structure.findings.keys():
            self._add(
                "Relevance and density",
                "Relevance is what an input tells about an output in the data. Density is its "
                "share of the wiring before training. Density is not importance.",
                figures.relevance_and_density(structure, self.data.train.inputs),
            )
        self.tree = _tree(structure) if structure.parents else []

    def write(self, path: Path) -> None:
        templates = Environment(
            loader=PackageLoader("gnn_pl.report", "."), autoescape=True, undefined=StrictUndefined
        )
        page = templates.get_template("page.html").render(
            report=self,
            scores=score_rows(self.metrics),
            facts=fact_rows(self.metrics),
            top_inputs=list(self.importance.items())[:_SHOWN_INPUTS],
            reading=getattr(self.data, "reading", {}),
        )
        with write_whole(path) as file:
            file.write(page.encode())

    def _add_outcomes(self, outputs: Tensor, y: Tensor) -> None:
        task = self.data.train.task
        if task.kind == "classes":
            png = figures.confusion(y.numpy(), outputs.argmax(1).numpy(), task.outputs)
            most = figures.MOST_CLASSES
            cut = f", for the {most} commonest classes" if len(task.outputs) > most else ""
            self._add("Confusion matrix", f"Counts of test rows{cut}.", png)
            if len(task.outputs) == len(y.unique()) == 2:
                pair = y.numpy(), log_odds(outputs, 1)
                self._add("ROC", "On test rows.", figures.roc({task.outputs[1]: pair}))
            return
        outputs, y = (torch.from_numpy(task.decode(values.numpy())) for values in (outputs, y))
        if (pairs := scorable(task, outputs, y)) and task.kind == "labels":
            caption = f"On test rows, for up to {figures.MOST_SERIES} labels."
            self._add("ROC", caption, figures.roc(pairs))
        elif pairs:
            self._add("Predictions", "On test rows.", figures.predicted_against_true(pairs))

    def _add(self, title: str, caption: str, png: bytes) -> None:
        self.pictures.append(Picture(title, caption, png))


def _tree(structure: Structure) -> list[Any]:
    """The top level's groups, largest first. Each has the `names` beneath it, and its `parts`."""
    level: list[Any] = []
    places = {name: place for place, name in enumerate(structure.inputs)}
    for parents, groups in zip(structure.parents, structure.groups(), strict=True):
        # In the inputs' order, so that the commonest words stand for their group.
        above: list[Any] = [
            {"names": sorted(g, key=places.__getitem__), "parts": []} for g in groups
        ]
        for part, parent in zip(level, parents, strict=False):
            above[parent]["parts"].append(part)
        level = above
    return sorted(level, key=lambda group: -len(group["names"]))
