"""`InputError`, which reports a mistake that the user can fix, and the checks that raise it."""

import difflib
import math
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from numbers import Integral, Real


class InputError(ValueError):
    """A bad file or setting. Its message says what is wrong and how to fix it.

    Args:
        cause: What is wrong, with any fix that every caller can make.
        advice: A fix that needs config keys such as `data.missing`. It ends the message, except for
            callers that have no such settings, as the estimators do not.

    >>> from gnn_pl import PSA
    >>> PSA(density=5)
    Traceback (most recent call last):
    gnn_pl.core.errors.InputError: density must be from 0 to 1, but is 5.
    """

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}" if advice else cause)
        self.cause, self.advice = cause, advice


def in_short(error: BaseException) -> str:
    """Describe an error in one or two lines, which are shown in place of a traceback."""
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}. Check the path, its permissions and the disk's space."
    if isinstance(error, InputError):
        return str(error).strip()
    return f"{type(error).__name__}: {' '.join(str(error).splitlines()[:2])}"


def require(holds: bool, name: str, value: object, rule: str) -> None:
    """Raise an `InputError` that states the rule and the value, unless `holds` is true.

    >>> require(False, "neurons", 0, "at least 1")
    Traceback (most recent call last):
    gnn_pl.core.errors.InputError: neurons must be at least 1, but is 0.
    """
    if not holds:
        raise InputError(f"{name} must be {rule}, but is {value!r}.")


def require_count(name: str, value: object, least: int = 1) -> None:
    """Raise unless the setting is a whole number of at least `least`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    require(whole and int(value) >= least, name, value, f"a whole number of at least {least}")  # type: ignore[call-overload]


def require_number(name: str, value: object, least: float = 0, most: float = math.inf) -> None:
    """Raise unless the setting is a finite number from `least` to `most`."""
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    rule = f"a number of at least {least}" if most == math.inf else f"from {least} to {most}"
    require(real and least <= float(value) <= most, name, value, rule)  # type: ignore[arg-type]


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise unless the setting is one of `choices`."""
    choices = list(choices)
    require(value in choices, name, value, "one of " + ", ".join(choices))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice nearest to a misspelt word, or lists them all."""
    choices = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f'Did you mean "{choices[nearest[0]]}"?'
    return f"Choose from: {short_list(list(choices.values()))}."


def short_list(names: Sequence[str], most: int = 20) -> str:
    """Join the first names with commas, and count the rest.

    >>> short_list(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + rest


def require_flag(name: str, value: object) -> None:
    """Raise unless the setting is true or false."""
    is_flag = isinstance(value, bool) or getattr(value, "dtype", None) == "bool"
    require(is_flag, name, value, "true or false")


def require_format(version: int, newest: int) -> None:
    """Raise if a file's format is newer than this release can read."""
    if version > newest:
        raise InputError(
            f"Its format is version {version}, and gnn_pl reads up to {newest}. Upgrade gnn_pl."
        )


def require_extra(extra: str, package: str) -> None:
    """Raise unless `package` is installed."""
    if find_spec(package) is None:
        raise InputError(missing_extra(extra, package))


def missing_extra(extra: str, package: str) -> str:
    """Return the message that says how to install an optional dependency."""
    return (
        f'This needs {package}, which the "{extra}" extra installs. In a clone of gnn_pl, run: '
        f"{sys.executable} -m pip install '.[{extra}]'"
    )
