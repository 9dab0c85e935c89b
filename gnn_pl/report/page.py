"""A run's report: one page that needs no other file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from gnn_pl.analysis.effects import Effects, shown_outputs
from gnn_pl.analysis.importance import Importance
from gnn_pl.analysis.noise import ROWS
from gnn_pl.core.figures import Picture, short
from gnn_pl.core.files import atomic_write
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks import Classes, Labels, Task
from gnn_pl.core.tasks.probabilities import reliability_curve, with_known_targets
from gnn_pl.core.tasks.ranking import log_odds
from gnn_pl.data.images import ImageData, corrupt
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.scaling import unit_pixels
from gnn_pl.methods.base import method_of_structure
from gnn_pl.report import effect_figures, figures, image_figures
from gnn_pl.report.input_tree import Group, drawings, tree_of
from gnn_pl.report.score_tables import coverage_by_fifth, fact_rows, lead_rows, score_rows

_SHOWN_INPUTS, _DRAWN_GROUPS, _DRAWN, _EXAMPLES = 20, 60, 8, 10


@dataclass
class Report:
    """Collects the pictures and tables of a run, and writes them as one HTML page."""

    title: str
    data: DataModule
    metrics: Mapping[str, float]
    pictures: list[Picture] = field(default_factory=list)
    tree: list[Group] = field(default_factory=list)
    record: Mapping[str, str] = field(default_factory=dict)
    importance: Mapping[str, Importance] = field(default_factory=dict)
    importance_method: str = ""
    advice: Sequence[str] = ()

    def add_training(
        self,
        task: Task,
        tested: tuple[Tensor, Tensor],
        epochs: Sequence[Mapping[str, float]],
    ) -> None:
        """Add the errors on test rows, from their outputs and targets, and the training curves."""
        self.pictures += _outcomes(task, *tested) + _probabilities(task, *tested)
        score = task.score_name
        if epochs:
            caption = "The saved model is from the epoch that scored best on the validation rows."
            self._add("Training", caption, figures.training_curves(epochs, score))

    def add_robustness(self, noise: figures.Curves, unmended: figures.Curves) -> None:
        """Add the score at each level of noise and, if there is a mender, the score without it."""
        score, mender = self.data.train.task.score_name, self.data.preprocessor.mender
        seen = "This noise played no part in training."
        if "train/gaussian_noise" in self.metrics:
            seen = "The training images had Gaussian noise, but neither of the other kinds."
        caption = f"On up to {ROWS:,} test rows. {seen}"
        caption += " Dashed lines are without the mender." * bool(unmended)
        self._add("Robustness", caption, figures.noise(noise, unmended, score))
        if mender and isinstance(data := self.data, ImageData):
            shape, pairs = data.train.inputs.image_shape or (), {}
            levels = {name: level for name, level in data.corruptions.items() if level}
            for number, (name, level) in enumerate(levels.items()):
                images = data.test.x[(3 * number + np.arange(3)) % len(data.test)]
                noisy = corrupt(images, np.random.default_rng(0), name, level).reshape(-1, *shape)
                pairs[name] = noisy, mender(noisy)
            caption = "Noisy test images, and what the network reads in their place. The mender "
            caption += "saw only clean images, and was not told where any pixel lies."
            if pairs:
                png = image_figures.mended_images(pairs)
                self.pictures.append(Picture("Mending", caption, png, wide=True, shows_rows=True))

    def add_structure(self, structure: Structure) -> None:
        """Add the search's progress, its method's pictures, and any tree of inputs."""
        history = structure.findings.get("history", np.zeros(0))
        if np.isfinite(history).sum() > 1:
            caption = "The best objective so far. It can drop where a new stage starts."
            self._add("Search", caption, figures.search_curve(history))
        self.pictures += method_of_structure(structure.kind).draw_structure(structure, self.data)
        self.tree = tree_of(structure, self.data) if structure.parents else []

    def add_effects(self, effects: Effects) -> None:
        """Add the partial dependence of the prediction on the most important columns."""
        task = self.data.train.task
        chances = isinstance(task, Classes | Labels)
        if effects.curves:
            caption = "The mean prediction when training rows are all given one value, for the "
            caption += "most important columns. It shows the model, and need not be a cause. "
            caption += "Grey bars show where the training rows lie."
            if effects.curves[0].band is not None:
                caption += " A band shows how the model's members differ (their middle 80%). They "
                caption += "share most rows, so it understates the uncertainty."
            unit = "probability" if chances else "prediction"
            png = effect_figures.curves(effects, shown_outputs(self.data), unit)
            self._add("Each column's effect", caption, png, wide=True)
        if effects.pairs:
            caption = "What two of the most important columns add together, beyond their own "
            caption += "curves. Red raises the " + ("log odds." if chances else "prediction.")
            self._add("The strongest pairs", caption, effect_figures.pairs(effects), wide=True)

    def add_examples(self, task: Task, outputs: Tensor) -> None:
        """Add some correctly classified test images, and the most confident errors."""
        test, p = self.data.test, task.probabilities(outputs)
        predicted, confidence = p.argmax(1), p.max(1)
        right = np.random.default_rng(0).permutation(np.flatnonzero(predicted == test.y))
        wrong = np.flatnonzero(predicted != test.y)
        rows = {
            "right": right[:_EXAMPLES],
            "wrong": wrong[np.argsort(-confidence[wrong])][:_EXAMPLES],
        }
        shape, names = test.inputs.image_shape or (), short(task.outputs)
        examples = {
            outcome: [
                (
                    unit_pixels(test.x[row]).reshape(shape),
                    f"{names[predicted[row]]} {confidence[row]:.0%}"
                    + f"\nis {names[test.y[row]]}" * (outcome == "wrong"),
                )
                for row in own
            ]
            for outcome, own in rows.items()
        }
        caption = "Some test images that were classified correctly, and the most confident errors."
        png = image_figures.examples(examples, _EXAMPLES)
        self.pictures.append(Picture("Right and wrong", caption, png, wide=True, shows_rows=True))

    def write(self, path: Path) -> None:
        """Write the page, with its pictures embedded."""
        templates = Environment(
            loader=PackageLoader("gnn_pl.report", "."), autoescape=True, undefined=StrictUndefined
        )
        top = list(self.importance)[:_SHOWN_INPUTS]
        shown, named = [], set[str]()
        for name, own in self.importance.items():  # Near-duplicates share one line.
            shown += [(name, own)] * (name not in named)
            named.update(own.twins)
        drawn = [name for group in self.tree[:_DRAWN_GROUPS] for name in group.names[:_DRAWN]]
        page = templates.get_template("page.html").render(
            report=self,
            drawings=drawings(self.data, top + drawn),
            scores=score_rows(self.metrics),
            facts=fact_rows(self.metrics),
            leads=lead_rows(self.metrics, self.data.train.task.score_name),
            fifths=coverage_by_fifth(self.metrics),
            top_inputs=[pair for pair in shown if not pair[1].is_noise][:_SHOWN_INPUTS],
            noise=[name for name, own in shown if own.is_noise],
            reading=self.data.column_notes(),
        )
        with atomic_write(path) as file:
            file.write(page.encode())

    def _add(self, title: str, caption: str, png: bytes, wide: bool = False) -> None:
        self.pictures.append(Picture(title, caption, png, wide))


@singledispatch
def _outcomes(task: Task, outputs: Tensor, y: Tensor) -> list[Picture]:
    """Draw the predictions against the true targets, in the way that fits the task."""
    zero, one = task.decode(np.outer([0, 1], np.ones(len(task.outputs))))
    units = dict(zip(task.outputs, zip(zero, one - zero, strict=True), strict=True))
    pairs = {
        name: tuple(units[name][0] + units[name][1] * values.astype(float) for values in pair)
        for name, pair in task.pairs(outputs, y).items()
    }
    if not pairs:
        return []
    png = figures.predicted_against_true(pairs)
    caption = "On test rows. The line is their mean in each tenth, and should stay near 0."
    return [
        Picture("Predictions", "On test rows.", png, shows_rows=True),
        Picture("Residuals", caption, figures.residuals(pairs), shows_rows=True),
    ]


@_outcomes.register
def _of_classes(task: Classes, outputs: Tensor, y: Tensor) -> list[Picture]:
    png = figures.confusion(y.numpy(), outputs.argmax(1).numpy(), task.outputs)
    most = figures.MOST_CLASSES
    cut = f", for the {most} commonest classes" if len(task.outputs) > most else ""
    pictures = [Picture("Confusion matrix", f"Counts of test rows{cut}.", png)]
    if len(task.outputs) == len(y.unique()) == 2:
        rarer = int(y.float().mean() <= 0.5)
        pair = y.numpy() == rarer, log_odds(outputs)[:, rarer]
        pictures.append(Picture("ROC", "On test rows.", figures.roc({task.outputs[rarer]: pair})))
    return pictures


@_outcomes.register
def _of_labels(task: Labels, outputs: Tensor, y: Tensor) -> list[Picture]:
    caption = f"On test rows, for up to {figures.MOST_SERIES} labels."
    pairs = task.pairs(outputs, y)
    return [Picture("ROC", caption, figures.roc(pairs))] if pairs else []


def _probabilities(task: Task, outputs: Tensor, y: Tensor) -> list[Picture]:
    curves, ranked = {}, {}
    for chances, truth in with_known_targets(task.class_probabilities(outputs), y):
        if len(present := np.unique(truth)) < 2:
            continue
        two = len(chances.classes) == 2
        rarest = present[np.argsort(np.bincount(truth)[present], stable=True)]
        shown = [1] if chances.is_label else rarest[: 1 if two else figures.MOST_SERIES]
        if two:
            p = chances.p[:, [1 - shown[0], shown[0]]]
            curves[chances.name or chances.classes[shown[0]]] = reliability_curve(
                p, truth == shown[0]
            )
        else:
            curves["the likeliest class"] = reliability_curve(chances.p, truth)
        for place in shown:
            ranked[chances.name or chances.classes[place]] = truth == place, chances.p[:, place]
    if not curves:
        return []
    calibrated = (
        "On test rows. Calibrated probabilities lie on the diagonal. Large dots have many rows."
    )
    tradeoff = "On test rows. Each point is a threshold."
    return [
        Picture("Reliability", calibrated, figures.reliability(curves)),
        Picture("Precision against recall", tradeoff, figures.precision_against_recall(ranked)),
    ]
