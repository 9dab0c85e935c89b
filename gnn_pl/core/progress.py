"""The progress bar of every stage."""

import sys

from tqdm.auto import tqdm


def progress_bar(
    name: str,
    total: int | None,
    done: int = 0,
    shown: bool = True,
    unit: str = "step",
    delay: float = 0,
) -> tqdm:
    """Create a tqdm bar. It redraws seldom in a log file, which keeps every redraw."""
    pause = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=pause,
        maxinterval=2 * pause,
        miniters=1,
        smoothing=0.1,
        dynamic_ncols=True,
        delay=delay,
        disable=not shown,
    )
