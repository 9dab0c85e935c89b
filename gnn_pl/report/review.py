"""The report's sentences and tables for a reviewer: leads over the baselines, and coverage."""

from collections.abc import Mapping

from gnn_pl.core.tasks.bootstrap import PREFIX
from gnn_pl.report.table import interval_of, show

_BASELINES = {
    "linear": "the linear model",
    "boosting": "boosting",
    "forest": "the forest",
    "majority": "the constant guess",
}
_LOWER_IS_BETTER = "loss", "mae", "rmse", "calibration_error"


def lead_rows(metrics: Mapping[str, float], main_score: str) -> list[list[str]]:
    """For each baseline and a few scores: the difference, its interval, and what that means."""
    rows = []
    for baseline, called in _BASELINES.items():
        for score in dict.fromkeys([main_score, "auc", "loss"]):
            key = f"{baseline}/difference/{score}"
            if f"{PREFIX}{key}/low" in metrics and not (score == "loss" and main_score == "r2"):
                low, high = (metrics[f"{PREFIX}{key}/{end}"] for end in ("low", "high"))
                ahead = (low > 0) != (score in _LOWER_IS_BETTER)
                verdict = "within noise" if low <= 0 <= high else "ahead" if ahead else "behind"
                difference = metrics[f"test/{score}"] - metrics[f"{baseline}/test/{score}"]
                rows.append(
                    [called, score, show(score, difference), interval_of(metrics, key), verdict]
                )
    return rows


def coverage_by_fifth(metrics: Mapping[str, float]) -> list[float]:
    """Give the intervals' coverage in each fifth of the prediction, from the lowest."""
    keys = (f"interval/test/fifth_{number}/coverage" for number in range(1, 6))
    return [metrics[key] for key in keys if key in metrics]
