"""Columns that hold one number in each row: numbers, yes or no, dates, and times of day."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from gnn_pl.core.privacy import rounded_span, safe_moments
from gnn_pl.data.io.cells import Cells, is_text
from gnn_pl.data.io.dates import read_dates
from gnn_pl.data.io.numbers import look_like_numbers, read_numbers
from gnn_pl.data.io.options import FLAGS, NUMERIC_NA_VALUES, normalize_label
from gnn_pl.data.io.times import read_times
from gnn_pl.data.preprocessing.columns import Column
from gnn_pl.data.preprocessing.ranges import Range, inlier_span
from gnn_pl.data.preprocessing.row_checks import ALL_MISSING, NEWLY_MISSING, Doubt
from gnn_pl.formats.rules import CURRENT_RULES, Rules

CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}  # In days.
MISSING_SUFFIX, OUTLIER_SUFFIX = "is missing", "is far off"  # They end the indicators' names.
MAX_Z_SCORE = 1e4  # A more extreme value could overflow the network.


@dataclass(eq=False)
class Number(Column):
    """Standardises a numeric column, and imputes missing values with the mean.

    Args:
        gaps: Whether any training value was missing. If so, an indicator input marks such rows.
        seen: The `Range` of the training values.
        far: If training had a few extreme outliers, the bounds beyond which a value is one. An
            outlier is replaced by the mean, and another indicator input marks it.
        low_mark: That indicator's value for a low outlier. For a high outlier it is 1.
    """

    kind = "numbers"
    max_distance: ClassVar[float] = np.inf

    mean: float
    scale: float
    gaps: bool
    seen: tuple[float, ...] = ()
    far: tuple[float, ...] = ()
    low_mark: int = 1

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        return read_numbers(cells, name)

    @classmethod
    def fit(cls, name: str, values: np.ndarray, rules: Rules = CURRENT_RULES) -> Self | None:
        known = values[~np.isnan(values)]
        gaps, far = len(values) - len(known), tuple[float, ...]()
        if not len(known) or (known.min() == known.max() and not gaps):
            return None
        if rules.marks_outliers and (span := inlier_span(known)):
            low, high = span
            known = known[(known >= low) & (known <= high)]
            far = low - 2 * (high - low), high + 2 * (high - low)
            far = tuple(map(float, rounded_span(*far))) if rules.hides_rare_values else far
        size = np.abs(known).max() or 1  # Keeps the squares of huge values finite.
        mean, deviation = (scaled := known / size).mean() * size, scaled.std() * size
        if rules.hides_rare_values:
            mean, deviation = safe_moments(known, mean, deviation if np.ptp(scaled) else 0)
            deviation = deviation or abs(mean)
        seen = tuple(Range.of(known, gaps, len(values)))
        low_mark = -1 if rules.signs_outlier_marks else 1
        return cls(name, float(mean), float(deviation or 1), gaps > 0, seen, far, low_mark)

    def inputs(self) -> list[str]:
        marks = [MISSING_SUFFIX] * self.gaps + [OUTLIER_SUFFIX] * bool(self.far)
        return [self.name, *(f"{self.name} {mark}" for mark in marks)]

    def encode(self, values: np.ndarray) -> np.ndarray:
        blank = np.isnan(values)
        marks: list[np.ndarray] = [blank] * self.gaps
        if self.far:
            marks.append(self.low_mark * (values < self.far[0]) + (values > self.far[1]))
            blank = blank | (marks[-1] != 0)
        standard = ((values - self.mean) / self.scale).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        standard[blank] = 0
        return np.array([standard, *marks]).T

    @property
    def range(self) -> Range:
        """The training range. A model of release 0.1 stores none, so it is estimated."""
        wide = self.mean - 4 * self.scale, self.mean + 4 * self.scale
        gap_share = 0.5 if self.gaps else 0.01
        return Range(*self.seen) if self.seen else Range(*wide, *wide, gap_share, 0)

    def doubts(self, values: np.ndarray) -> Iterator[Doubt]:
        seen = self.range
        if len(values) == 1 and seen.is_typical(values.item()):  # A shortcut for one row.
            return
        if not self.gaps:
            yield Doubt(NEWLY_MISSING, np.isnan(values), seen.gap_share)
        yield from seen.doubts(values, self.max_distance)


class Flag(Number):
    """A column of yes or no, which is read as 1 or 0."""

    kind = "yes or no"

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        if is_text(cells[name]):
            texts, codes = cells.distinct(name, NUMERIC_NA_VALUES)
            words = [FLAGS.get(normalize_label(text)) for text in texts]
            if None not in words:
                return np.array([*words, np.nan])[codes]
            if not (numbers := look_like_numbers(texts)).all():
                invalid = next((i for i, w in enumerate(words) if w is None and not numbers[i]), 0)
                reason = "which is neither yes nor no."
                advice = "Fix it, or add it to data.missing."
                raise cells.cell_error(name, (codes == invalid).argmax(), reason, advice)
        return read_numbers(cells, name)  # It may be a count that was only 0 or 1 in training.

    def doubts(self, values: np.ndarray) -> Iterator[Doubt]:
        yield Doubt("a value that is neither yes nor no", ~np.isin(np.nan_to_num(values), (0, 1)))
        yield from (d for d in super().doubts(values) if d.what in (NEWLY_MISSING, ALL_MISSING))


class Date(Number):
    """Encodes the days since 1970, and a sine and a cosine for each of its `cycles`."""

    kind = "dates"
    max_distance = 365  # Days.
    cycles: tuple[str, ...] = ()

    def find_cycles(self, values: np.ndarray) -> None:
        """Keep the cycles that the training dates span 1.5 times, and in whose phase they vary."""
        known = values[~np.isnan(values)]
        self.cycles = tuple(
            cycle
            for cycle, days in CYCLES.items()
            if np.ptp(known) >= 1.5 * days and abs(np.exp(2j * np.pi * known / days).mean()) < 0.99
        )

    def inputs(self) -> list[str]:
        waves = (f"{f} of {self.name} in the {c}" for c in self.cycles for f in ("sine", "cosine"))
        return [*super().inputs(), *waves]

    def encode(self, values: np.ndarray) -> np.ndarray:
        angles = (values * (2 * np.pi / CYCLES[cycle]) for cycle in self.cycles)
        waves = (np.nan_to_num(f(angle)) for angle in angles for f in (np.sin, np.cos))
        return np.column_stack([super().encode(values), *waves])

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        return read_dates(cells, name)


class Clock(Number):
    """Encodes the hour, and its sine and cosine, so that 23:59 is close to midnight."""

    kind = "times of day"

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        return read_times(cells, name)

    def inputs(self) -> list[str]:
        return [*super().inputs(), f"sine of {self.name}", f"cosine of {self.name}"]

    def encode(self, values: np.ndarray) -> np.ndarray:
        angle = values * (2 * np.pi / 24)
        return np.c_[super().encode(values), np.nan_to_num(np.c_[np.sin(angle), np.cos(angle)])]
