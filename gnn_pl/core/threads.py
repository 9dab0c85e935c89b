"""Working on a large table's columns side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")
_FEWEST_ROWS = 50_000  # With fewer, starting the threads costs more than they save.


def map_in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], rows: int
) -> list[Result]:
    """For `work` that spends its time in NumPy or Arrow, which let go of Python's lock."""
    if rows < _FEWEST_ROWS:
        return list(map(work, items))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, items))
