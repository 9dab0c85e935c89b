"""Saying that a score or a prediction may be wrong, where its user will see it."""

import logging
import warnings

from gnn_pl.core.errors import for_caller

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # Where no log is set up, the warning alone is printed.


class DataWarning(UserWarning):
    """The run went through, but something in the rows may make its result wrong.

    >>> warnings.simplefilter("error", DataWarning)  # To stop at the first.
    >>> alert('"age" is empty.')
    Traceback (most recent call last):
    gnn_pl.core.alerts.DataWarning: "age" is empty.
    """


def alert(message: str) -> None:
    """In the log, and as a Python warning."""
    log.warning("Warning: %s", message := for_caller(message))
    warnings.warn(message, DataWarning, stacklevel=2)
