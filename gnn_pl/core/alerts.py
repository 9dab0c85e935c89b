"""Warning the user that a score or a prediction may be wrong."""

import logging
import warnings

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # Where no log is set up, the warning alone is printed.


class DataWarning(UserWarning):
    """The run succeeded, but something in the data may make its result wrong.

    >>> warnings.simplefilter("error", DataWarning)  # Raise at the first warning.
    >>> alert('"age" is empty.')
    Traceback (most recent call last):
    gnn_pl.core.alerts.DataWarning: "age" is empty.
    """


def alert(message: str) -> None:
    """Log a message, and issue it as a `DataWarning`."""
    log.warning("Warning: %s", message)
    warnings.warn(message, DataWarning, stacklevel=2)
