"""The table that closes a run."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_HEADINGS = {
    "val/": "Validation",
    "test/": "Test",
    "unmended/test/": "Unmended",
    "linear/test/": "Linear",
    "boosting/test/": "Boosting",
    "forest/test/": "Forest",
    "majority/test/": "Majority",
}
_SCORED = ("val/", "test/", "unmended/", "linear/", "boosting/", "forest/", "majority/")


def score_rows(metrics: Mapping[str, float]) -> list[list[str]]:
    """The headings, and then each score by split, with the baselines' beside it."""
    shown = [start for start in _HEADINGS if any(key.startswith(start) for key in metrics)]
    scores = dict.fromkeys(k.partition("/")[2] for k in metrics if k.startswith(("val/", "test/")))
    return [["Score", *(_HEADINGS[start] for start in shown)]] + [
        [score, *(_show(score, metrics.get(start + score)) for start in shown)]
        for score in scores
        if not score.endswith("/loss")
    ]


def fact_rows(metrics: Mapping[str, float]) -> list[list[str]]:
    return [
        [key, _show(key, value)] for key, value in metrics.items() if not key.startswith(_SCORED)
    ]


def print_results(metrics: Mapping[str, float]) -> None:
    """Scores by split, with the run's size and times beneath."""
    console, (headings, *rows) = Console(highlight=False), score_rows(metrics)
    if rows:
        table = Table(headings[0], box=box.SIMPLE_HEAD)
        for heading in headings[1:]:
            table.add_column(heading, justify="right")
        for row in rows:
            table.add_row(*map(Text, row))
        console.print(table)
    print_facts(metrics)


def print_facts(metrics: Mapping[str, float]) -> None:
    facts = Table.grid(padding=(0, 2), pad_edge=True)
    facts.add_column()
    facts.add_column(justify="right")
    for row in fact_rows(metrics):
        facts.add_row(*map(Text, row))
    Console(highlight=False).print(facts)


def _show(key: str, value: float | None) -> str:
    if value is None:
        return "none"
    if isinstance(value, int):
        return f"{value:,}"
    if key.endswith("accuracy"):
        return f"{value:.2%}"
    if key.endswith(("mae", "rmse", "/width")):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return f"{value:.1f}" if key.endswith("seconds") else f"{value:.4f}"
