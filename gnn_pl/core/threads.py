"""Processing the columns of a large table in parallel."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")
_MIN_ROWS = 50_000  # With fewer, starting the threads costs more than they save.


def map_in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], rows: int
) -> list[Result]:
    """Map `work` over `items`, in threads if `rows` is large. It should release the GIL."""
    if rows < _MIN_ROWS:
        return list(map(work, items))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, items))
