"""The options for reading a table, and the normalization of its labels and column names."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gnn_pl.core.errors import InputError, require, require_choice, require_flag, suggestion

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
NA_VALUES = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
# These mean missing only in a numeric column. In any other, they could be labels.
NUMERIC_NA_VALUES = ("none", "-", "--", "\u2013", "\u2014", ".", "inf", "-inf", "#div/0!", "nat")
FLAGS = dict.fromkeys(("0", "false", "f", "no", "n"), 0.0)
FLAGS |= dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0)


@dataclass(kw_only=True, eq=False)
class ReadOptions:
    """Settings for reading an ambiguous file. Those left at `None` are detected from the file.

    Args:
        separator: `comma`, `semicolon`, `tab`, `pipe` or `space`.
        decimal: `point` or `comma`.
        day_first: Whether 01/02/2024 is in February.
        missing: More values that mean missing, such as `unknown` or -999.
        not_missing: Targets such as -999 that look like a code for a missing value, but are real.
        verbatim: Columns in which letter case matters, and `NA` is not a missing value.
        quotes: False if a quotation mark is only ever part of the text.
        sheet: The name of a workbook's sheet.
        header: False if there is none, true if there is one, or the number of its line.
        transpose: Whether each column is a sample, and the first holds the names.
    """

    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str = "utf-8-sig"
    missing: Sequence[Any] | str | None = None
    not_missing: Sequence[Any] | str | None = None
    verbatim: Sequence[str] | str | None = None
    quotes: bool = True
    sheet: str | None = None
    header: bool | int | None = None
    transpose: bool = False

    def __post_init__(self) -> None:
        if self.separator is not None:
            require_choice("separator", self.separator, SEPARATORS)
        if self.decimal is not None:
            require_choice("decimal", self.decimal, ("point", "comma"))
        if self.day_first is not None:
            require_flag("day_first", self.day_first)
        require_flag("quotes", self.quotes)
        require_flag("transpose", self.transpose)
        rule = "true, false, or the number of the header's line, from 1"
        is_line = isinstance(self.header, int) and self.header > 0
        require(isinstance(self.header, bool | None) or is_line, "header", self.header, rule)
        try:
            codecs.lookup(str(self.encoding))
        except LookupError:
            require(False, "encoding", self.encoding, "a name such as cp1252 or utf-16")


def are_flags(labels: Iterable[str], paired: bool = True) -> bool:
    """Tell whether all labels mean yes or no. If `paired`, F needs T or true, and Y needs N.

    >>> [are_flags(words.split()) for words in ("Y no", "yes 0 TRUE", "Y N 1", "F N", "T Y N")]
    [True, True, True, False, False]
    """
    found = set(map(normalize_label, labels))
    if not paired:
        return found <= FLAGS.keys()
    words = FLAGS.keys() - set("yntf")
    pairs = {"y", "n", "yes", "no"}, {"t", "f", "true", "false"}
    return found - words in (set(), set("yn"), set("tf")) or any(found <= pair for pair in pairs)


def as_list(setting: Any) -> list[str]:
    """Convert a setting that takes none, one or several names to a list of strings.

    >>> as_list(None), as_list("age"), as_list(["age", 2024])
    ([], ['age'], ['age', '2024'])
    """
    if isinstance(setting, dict):
        raise InputError(f"{setting} must be a name or a list of names.")
    is_list = isinstance(setting, list | tuple)
    return [] if setting is None else [str(name) for name in (setting if is_list else [setting])]


def normalize_label(label: str) -> str:
    """Remove a label's letter case, extra spaces and final full stop, and an integer's ".0".

    >>> normalize_label(" New  York."), normalize_label("1.0"), normalize_label("007")
    ('new york', '1', '007')
    """
    label = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+(?:e\+00)?$|(?<=\w)\.$", r"\1", label)


def normalize_name(name: str) -> str:
    """Normalize a column's name like a label, with underscores as spaces."""
    return normalize_label(name.replace("_", " "))


def class_index(classes: Sequence[str], requested: object) -> int:
    """Find the index of the class that `positive` names, whatever its letter case."""
    names, name = list(classes), str(requested)
    if name not in names:
        names, name = list(map(normalize_label, names)), normalize_label(name)
    if name not in names:
        hint = suggestion(str(requested), classes)
        raise InputError(f'positive="{requested}" is not one of the classes. {hint}')
    return names.index(name)
