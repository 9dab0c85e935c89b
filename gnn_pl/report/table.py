"""The table that closes a run."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_SPLITS = ("val", "test")


def print_results(metrics: Mapping[str, float]) -> None:
    """Scores by split, with the run's size and times beneath."""
    console = Console(highlight=False)
    scores = dict.fromkeys(key.partition("/")[2] for key in metrics if key.startswith(_SPLITS))
    if scores:
        table = Table("Score", box=box.SIMPLE_HEAD)
        for heading in ("Validation", "Test"):
            table.add_column(heading, justify="right")
        for score in scores:
            if not score.endswith("/loss"):
                values = [metrics.get(f"{split}/{score}") for split in _SPLITS]
                table.add_row(Text(score), *(_show(score, value) for value in values))
        console.print(table)
    facts = Table.grid(padding=(0, 2), pad_edge=True)
    facts.add_column()
    facts.add_column(justify="right")
    for key, value in metrics.items():
        if not key.startswith(_SPLITS):
            facts.add_row(key, _show(key, value))
    console.print(facts)


def _show(key: str, value: float | None) -> str:
    if value is None:
        return "none"
    if isinstance(value, int):
        return f"{value:,}"
    if key.endswith("accuracy"):
        return f"{value:.2%}"
    return f"{value:.1f}" if key.endswith("seconds") else f"{value:.4f}"
