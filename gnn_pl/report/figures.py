"""The report's pictures, each as the bytes of a PNG."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import sparse
from sklearn.metrics import precision_recall_curve, roc_curve

from gnn_pl.core.figures import picture, short

Pairs = Mapping[str, tuple[np.ndarray, np.ndarray]]
Curves = Mapping[str, Mapping[float, float]]  # For each kind of noise, the score at each level.
MOST_SERIES, MOST_CLASSES = 12, 20


@picture
def search_curve(figure: Figure, history: np.ndarray) -> None:
    """Draw the search's objective after each step."""
    axes = figure.subplots()
    axes.plot(np.arange(len(history)) + 1, history)
    axes.set(xlabel="step", ylabel="objective")


@picture
def training_curves(figure: Figure, epochs: Sequence[Mapping[str, float]], score: str) -> None:
    """Draw the loss and the validation score after each epoch."""
    # EDPM's loss includes its contrast. Its energy is what the validation loss measures.
    train = "train/energy" if "train/energy" in epochs[0] else "train/loss"
    panels = {"loss": {"training": train, "validation": "val/loss"}}
    panels[score] = {"validation": f"val/{score}"}
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for label, key in curves.items():
            values = [epoch.get(key, np.nan) for epoch in epochs]
            color, marker = "C0" if label == "training" else "C1", "." if len(epochs) < 30 else ""
            axes.plot(np.arange(len(epochs)) + 1, values, label=label, color=color, marker=marker)
        axes.set(xlabel="epoch", title=title)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.legend()


@picture
def confusion(figure: Figure, y: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> None:
    """Draw the confusion matrix of the commonest classes."""
    shown = np.sort(np.argsort(-np.bincount(y, minlength=len(names)), stable=True)[:MOST_CLASSES])
    counts = sparse.coo_array((np.ones(len(y), int), (y, predicted)), (len(names),) * 2).toarray()
    shares = (counts / counts.sum(1, keepdims=True).clip(min=1))[shown][:, shown]
    axes, labels = figure.subplots(), short([names[i] for i in shown])
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts[shown][:, shown]):
        color, size = "white" if shares[row, column] > 0.6 else "black", min(9, 90 / len(shown) - 1)
        axes.text(column, row, str(count or ""), ha="center", va="center", color=color, size=size)
    slanted: Any = {"rotation": 35, "ha": "right"} if sum(map(len, labels)) > 35 else {}
    axes.set_xticks(range(len(shown)), labels, **slanted)
    axes.set_yticks(range(len(shown)), labels)
    axes.set(xlabel="predicted", ylabel="true")


@picture
def roc(figure: Figure, pairs: Pairs) -> None:
    """Draw a ROC curve for each named pair of true labels and scores."""
    axes, shown = figure.subplots(), list(pairs)[:MOST_SERIES]
    lines = [
        axes.plot(*roc_curve(*pairs[name])[:2], linestyle="-" if i < 10 else "--", linewidth=1.2)[0]
        for i, name in enumerate(shown)
    ]
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    figure.legend(lines, short(shown), loc="outside right upper", fontsize=8)


@picture
def precision_against_recall(figure: Figure, pairs: Pairs) -> None:
    """Draw a precision-recall curve for each named pair of true labels and probabilities."""
    axes, shown, lines = figure.subplots(), list(pairs)[:MOST_SERIES], []
    for i, name in enumerate(shown):
        precision, recall, _ = precision_recall_curve(*pairs[name])
        lines += axes.step(recall, precision, "-" if i < 10 else "--", where="post", linewidth=1.2)
    axes.set(xlabel="recall", ylabel="precision", ylim=(0, 1.03))
    figure.legend(lines, short(shown), loc="outside right upper", fontsize=8)


@picture
def reliability(figure: Figure, curves: Mapping[str, Sequence[np.ndarray]]) -> None:
    """Draw reliability curves, each from its bins' probabilities, true shares and row counts."""
    axes, shown, lines = figure.subplots(), list(curves)[:MOST_SERIES], []
    for i, name in enumerate(shown):
        claimed, true, rows = curves[name]
        lines += axes.plot(claimed, true, "-" if i < 10 else "--", linewidth=1.2)
        axes.scatter(claimed, true, 4 + 150 * rows / rows.sum(), color=lines[-1].get_color())
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="probability", ylabel="share that came true")
    figure.legend(lines, short(shown), loc="outside right upper", fontsize=8)


@picture
def predicted_against_true(figure: Figure, pairs: Pairs) -> None:
    """Draw a scatter plot for each named pair of true and predicted numbers."""
    shown = list(pairs)[:4]
    grid = figure.subplots(1 + (len(shown) > 2), min(len(shown), 2), squeeze=False)
    for axes, name in zip(grid.flat, shown, strict=False):
        truth, predicted = (values[:5000] for values in pairs[name])
        axes.scatter(truth, predicted, s=8, alpha=0.5, linewidths=0)
        axes.axline((truth[0], truth[0]), slope=1, linestyle=":", color="grey")
        axes.set(xlabel="true", ylabel="predicted", title=short([name])[0])


@picture
def residuals(figure: Figure, pairs: Pairs) -> None:
    """Draw the errors against the predictions, with their mean in each tenth."""
    shown = list(pairs)[:4]
    grid = figure.subplots(1 + (len(shown) > 2), min(len(shown), 2), squeeze=False)
    for axes, name in zip(grid.flat, shown, strict=False):
        truth, predicted = pairs[name]
        errors, tenths = truth - predicted, np.array_split(predicted.argsort(), min(len(truth), 10))
        axes.scatter(predicted[:5000], errors[:5000], s=8, alpha=0.4, linewidths=0)
        axes.plot(*([own[rows].mean() for rows in tenths] for own in (predicted, errors)), "C1.-")
        axes.axhline(0, linestyle=":", color="grey")
        axes.set(xlabel="predicted", ylabel="true minus predicted", title=short([name])[0])


@picture
def noise(figure: Figure, curves: Curves, unmended: Curves, score: str) -> None:
    """Draw the score against the level of each noise, dashed where it is without the mender."""
    axes = figure.subplots()
    for name, curve in curves.items():
        (line,) = axes.plot(*zip(*curve.items(), strict=True), marker="o", markersize=3, label=name)
        if name in unmended:
            axes.plot(*zip(*unmended[name].items(), strict=True), "--", color=line.get_color())
    axes.set(xlabel="level of noise", ylabel=score)
    axes.legend()
