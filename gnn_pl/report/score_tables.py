"""A run's metrics as rows of text, for the terminal and for the report."""

from collections import defaultdict
from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gnn_pl.core.tasks.bootstrap import PREFIX

_HEADINGS = {
    "val/": "Validation",
    "test/": "Test",
    "unmended/test/": "Unmended",
    "linear/test/": "Linear",
    "boosting/test/": "Boosting",
    "forest/test/": "Forest",
    "majority/test/": "Majority",
}
_BASELINES = {
    "linear": "the linear model",
    "boosting": "boosting",
    "forest": "the forest",
    "majority": "the constant guess",
}
_LOWER_IS_BETTER = "loss", "mae", "rmse", "calibration_error"
_SCORED = ("val/", "test/", "unmended/", "linear/", "boosting/", "forest/", "majority/", PREFIX)


def score_rows(metrics: Mapping[str, float]) -> list[list[str]]:
    """Give a row of headings, and a row for each score, with the baselines' scores beside it."""
    shown = [start for start in _HEADINGS if any(key.startswith(start) for key in metrics)]
    scores = dict.fromkeys(k.partition("/")[2] for k in metrics if k.startswith(("val/", "test/")))
    rows = [["Score", *(_HEADINGS[start] for start in shown)]] + [
        [score, *(show(score, metrics.get(start + score)) for start in shown)]
        for score in scores
        if not score.endswith("/loss")
    ]
    if any(key.startswith(PREFIX) for key in metrics):
        for row in rows:
            interval = "95% interval" if row is rows[0] else interval_of(metrics, f"test/{row[0]}")
            row.insert(shown.index("test/") + 2, interval)
    return rows


def interval_of(metrics: Mapping[str, float], key: str) -> str:
    """Write a score's bootstrap interval, or nothing if it has none."""
    ends = [metrics.get(f"{PREFIX}{key}/{end}") for end in ("low", "high")]
    return "" if None in ends else " to ".join(show(key, end) for end in ends)


def fact_rows(metrics: Mapping[str, float]) -> list[list[str]]:
    """Give a row for each metric that is not a score, such as a size or a time."""
    return [
        [key, show(key, value)] for key, value in metrics.items() if not key.startswith(_SCORED)
    ]


def lead_rows(metrics: Mapping[str, float], main_score: str) -> list[list[str]]:
    """Compare with each baseline: give the difference in a score, its interval, and a verdict."""
    rows = []
    for baseline, name in _BASELINES.items():
        for score in dict.fromkeys([main_score, "auc", "loss"]):
            key = f"{baseline}/difference/{score}"
            if f"{PREFIX}{key}/low" in metrics and not (score == "loss" and main_score == "r2"):
                low, high = (metrics[f"{PREFIX}{key}/{end}"] for end in ("low", "high"))
                ahead = (low > 0) != (score in _LOWER_IS_BETTER)
                verdict = "within noise" if low <= 0 <= high else "ahead" if ahead else "behind"
                difference = metrics[f"test/{score}"] - metrics[f"{baseline}/test/{score}"]
                rows.append(
                    [name, score, show(score, difference), interval_of(metrics, key), verdict]
                )
    return rows


def coverage_by_fifth(metrics: Mapping[str, float]) -> list[float]:
    """Give the intervals' coverage in each fifth of the prediction, from the lowest."""
    keys = (f"interval/test/fifth_{number}/coverage" for number in range(1, 6))
    return [metrics[key] for key in keys if key in metrics]


def print_results(metrics: Mapping[str, float]) -> None:
    """Print the scores, with the run's sizes and times beneath them."""
    console, (headings, *rows) = Console(highlight=False), score_rows(metrics)
    if rows:
        _print_table(console, headings, rows)
    facts = Table.grid(padding=(0, 2), pad_edge=True)
    facts.add_column()
    facts.add_column(justify="right")
    for row in fact_rows(metrics):
        facts.add_row(*map(Text, row))
    console.print(facts)


def print_evaluation(scores: Mapping[str, float], by: str | None) -> None:
    """Print scores beside their intervals, and then a column of scores for each group."""
    console, groups = Console(highlight=False), defaultdict[str, dict[str, float]](dict)
    whole = [key for key in scores if not key.startswith((PREFIX, "by/"))]
    rows = [[key, show(key, scores[key]), interval_of(scores, key)] for key in whole]
    _print_table(console, ["Score", "Value", "95% interval"], rows)
    for key, value in scores.items():
        if key.startswith("by/"):
            group, _, name = key.removeprefix("by/").rpartition("/")
            groups[group][name] = value
    names = dict.fromkeys(name for own in groups.values() for name in ("rows", *own))
    for chunk in (list(groups)[start : start + 5] for start in range(0, len(groups), 5)):
        rows = [[name, *(show(name, groups[group].get(name)) for group in chunk)] for name in names]
        _print_table(console, [str(by), *chunk], rows)


def _print_table(console: Console, headings: list[str], rows: list[list[str]]) -> None:
    console.width = max(console.width, 130 * (not console.is_terminal))
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for number, heading in enumerate(headings):
        table.add_column(Text(heading), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(table)


def show(key: str, value: float | None) -> str:
    """Write a metric with the digits and the unit that suit its key."""
    if value is None:
        return "none"
    if isinstance(value, int):
        return f"{value:,}"
    if key.endswith("accuracy"):
        return f"{value:z.2%}"
    if key.endswith(("mae", "rmse", "width", "_mean")):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:.1f}" if key.endswith("seconds") else f"{value:z.4f}"
