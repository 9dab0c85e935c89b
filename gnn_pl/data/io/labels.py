"""Reading a table's target columns as numbers or labels, for a `Task`."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnn_pl.core.errors import InputError, short_list
from gnn_pl.core.privacy import unnamed_class
from gnn_pl.core.tasks.classes import require_few_classes
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.numbers import read_numbers
from gnn_pl.data.io.options import FLAGS, are_flags, normalize_label

log = logging.getLogger(__name__)


@dataclass
class TableTargets:
    """The `TargetColumns` of a table, which may consist of several files."""

    parts: Sequence[Cells]

    def numbers(self, name: str) -> np.ndarray:
        """Read the column as floats, with NaN for missing values."""
        return np.concatenate([read_numbers(cells, name) for cells in self.parts])

    def classes(self, name: str) -> tuple[str, ...]:
        """List the column's classes in sorted order, each in its most common spelling."""
        classes = list(counts := spellings(name, self.parts))
        require_few_classes(len(classes))
        if singletons := [label for label in classes if counts[label] == 1]:
            message = "These classes have a single row, and may be misspelt: %s."
            log.warning(message, short_list(singletons))
        numbered = all(label.isdecimal() for label in classes)
        return tuple(sorted(classes, key=lambda c: (int(c) if numbered else 0, normalize_label(c))))

    def answers(self, name: str) -> tuple[str, str]:
        """Return the labels for no and yes. If they are arbitrary words, the rarer one is yes."""
        labels = [label for label, _ in spellings(name, self.parts).most_common()]
        if len(labels) > 2:
            raise InputError(
                f'With data.task=labels, "{name}" must have two values, not {len(labels)}.'
            )
        if are_flags(labels, self.parts[0].file.rules.pairs_flag_letters):
            meaning = {FLAGS[normalize_label(label)]: label for label in labels}
            return meaning.get(0, "0"), meaning.get(1, "1")
        no, yes = [*labels, f"not {labels[0]}"][:2]
        return no, yes

    def places(self, name: str, labels: Sequence[str]) -> np.ndarray:
        """Return each row's index into `labels`, or -1 if it is missing."""
        return np.concatenate([_label_indices(cells, name, labels) for cells in self.parts])


def spellings(name: str, parts: Sequence[Cells]) -> Counter[str]:
    """Count the rows of each label, keyed by its most common spelling."""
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
        log.info('In "%s", these are merged (see data.verbatim): %s.', name, short_list(merged, 5))
    return counts


def _label_indices(cells: Cells, name: str, labels: Sequence[str]) -> np.ndarray:
    normalize = cells.folding(name)
    known = {normalize(label): code for code, label in enumerate(labels)}
    texts, places = cells.distinct(name)
    unnamed = unnamed_class(labels)  # It stands for any label that was rare in training.
    for code, text in enumerate(texts):
        if normalize(text) not in known and unnamed is None:
            reason = f"which is not one of the model's labels: {', '.join(labels)[:200]}."
            raise cells.cell_error(name, (places == code).argmax(), reason)
    return np.array([*(known.get(normalize(text), unnamed) for text in texts), -1])[places]
