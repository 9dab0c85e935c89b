"""A table's target columns: the task that they set, and their values."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gnn_pl.data.rows import task_of
from gnn_pl.data.table.cells import Cells
from gnn_pl.data.table.columns import Category, Date, Number
from gnn_pl.data.table.kinds import kind_of
from gnn_pl.data.table.numbers import look_like_numbers, read_numbers
from gnn_pl.data.table.spelling import FLAGS, folded
from gnn_pl.errors import InputError, some
from gnn_pl.schema import Task, TaskKind

MOST_CLASSES = 1000
log = logging.getLogger(__name__)


def describe_task(parts: Sequence[Cells], names: Sequence[str], kind: TaskKind | None) -> Task:
    """Classes are gathered from all the `parts`, and keep their commonest spelling."""
    kind, names = kind or _kind(parts[0], names), tuple(names)
    if kind == "regression":
        return Task(kind, names, columns=names)
    if kind == "labels":
        answers = tuple(_answers(parts, name) for name in names)
        return Task(kind, names, columns=names, answers=answers)
    if len(names) > 1:
        raise InputError("data.task=classes takes one target. Train a model for each.")
    classes = list(counts := spellings(names[0], parts))
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f'The target "{names[0]}" has {len(classes):,} classes, and the limit is '
            f"{MOST_CLASSES:,}. Check data.target, or set data.task=regression."
        )
    if lone := [name for name in classes if counts[name] == 1]:
        log.warning("These classes have a single row, and may be misspelt: %s.", some(lone))
    numbered = all(name.isdecimal() for name in classes)
    classes.sort(key=lambda name: (int(name) if numbered else 0, folded(name)))
    return Task(kind, tuple(classes), columns=names)


def read_targets(cells: Cells, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """`y`, and which rows have a target."""
    names = task.columns or task.outputs
    if task.kind == "classes":
        y = _places(cells, names[0], task.outputs)
        return y, y >= 0
    if task.kind == "regression":
        y = np.column_stack([read_numbers(cells, name) for name in names])
    else:
        answers = task.answers or [("0", "1")] * len(names)
        y = np.column_stack([_places(cells, *pair) for pair in zip(names, answers, strict=True)])
        y = np.where(y < 0, np.nan, y).astype(np.float32)
    return y, ~np.isnan(y).all(axis=1)


def _kind(cells: Cells, names: Sequence[str]) -> TaskKind:
    kinds = [kind_of(cells, name) for name in names]
    if Date in kinds:
        raise InputError(f'The target "{names[kinds.index(Date)]}" holds dates. Use a number.')
    sizes = [len(set(cells.labels(name)) - {""}) for name in names]
    if len(names) > 1:
        if max(sizes) <= 2:
            return "labels"
        if Category in kinds:
            raise InputError(
                f'Several targets must be all numbers or all two-valued, and "'
                f'{names[kinds.index(Category)]}" is not a number. Train a model for each.'
            )
        return "regression"
    if kinds[0] is not Number:
        return "classes"
    texts = cells.distinct(names[0])[0]
    if len(texts) <= 20 and not (fits := look_like_numbers(texts)).all():
        raise InputError(
            f'The target "{names[0]}" holds numbers, and also "{texts[fits.argmin()]}". Add that '
            "to data.missing, or set data.task=classes."
        )
    values = read_numbers(cells, names[0])
    return task_of(values[~np.isnan(values)]) if sizes[0] else "classes"


def spellings(name: str, parts: Sequence[Cells]) -> Counter[str]:
    """How many rows each label has, under its commonest spelling."""
    written = Counter[str]()
    for cells in parts:
        texts, places = cells.distinct(name)
        written.update(dict(zip(texts, np.bincount(places[places >= 0]).tolist(), strict=True)))
    chosen, counts, merged = dict[str, str](), Counter[str](), []
    for text, count in written.most_common():
        if (first := chosen.setdefault(parts[0].folding(name)(text), text)) != text:
            merged.append(f'"{text}" as "{first}"')
        counts[first] += count
    if merged:
        log.info('In "%s", these count alike (see data.verbatim): %s.', name, some(merged, 5))
    return counts


def _answers(parts: Sequence[Cells], name: str) -> tuple[str, str]:
    """The spellings of no and yes. Of two other words, the rarer is yes."""
    labels = [label for label, _ in spellings(name, parts).most_common()]
    if len(labels) > 2:
        raise InputError(
            f'With data.task=labels, "{name}" must have two values, not {len(labels)}.'
        )
    if all(folded(label) in FLAGS for label in labels):
        meaning = {FLAGS[folded(label)]: label for label in labels}
        return meaning.get(0, "0"), meaning.get(1, "1")
    no, yes = [*labels, f"not {labels[0]}"][:2]
    return no, yes


def _places(cells: Cells, name: str, labels: Sequence[str]) -> np.ndarray:
    """Each row's place among `labels`, or -1 for a gap."""
    fold = cells.folding(name)
    known = {fold(label): place for place, label in enumerate(labels)}
    texts, places = cells.distinct(name)
    for place, text in enumerate(texts):
        if fold(text) not in known:
            why = f"which is not one of the model's labels: {', '.join(labels)[:200]}."
            raise cells.refusal(name, (places == place).argmax(), why)
    return np.array([*(known[fold(text)] for text in texts), -1])[places]
