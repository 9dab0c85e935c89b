"""Reading dates and times of day from text, in ONNX's own operators."""

import numpy as np

from gnn_pl.nn.onnx_graph import Graph

_MONTH, _DAY = r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_TIME = r"\d{1,3}:[0-5]\d(:[0-5]\d(\.\d+)?)?"
_DAYS_BEFORE_1970 = 719_469  # Counted from the last day of February in the year 0.


def days(graph: Graph, text: str, missing: str, day_first: bool | None) -> str:
    """Parse 2024-03-01, 1.3.2024 or 1/3/2024 (in the order of `day_first`) as days since 1970."""
    add, end = graph.add, rf"([T ]{_TIME}(Z|\+00:00)?)?"
    forms = [(rf"\d{{4}}-{_MONTH}-{_DAY}", "-", (0, 1, 2))]
    if day_first is not False:
        forms.append((rf"{_DAY}\.{_MONTH}\.\d{{4}}", ".", (2, 1, 0)))
    if day_first is not None:
        pattern = rf"{_DAY}/{_MONTH}" if day_first else rf"{_MONTH}/{_DAY}"
        forms.append((pattern + r"/\d{4}", "/", (2, 1, 0) if day_first else (2, 0, 1)))
    matches = [add("RegexFullMatch", text, pattern=pattern + end) for pattern, _, _ in forms]
    known = graph.any(matches)
    date, after_space = _split(graph, add("Where", known, text, graph.text("")), " ", 2)
    date, after_t = _split(graph, date, "T", 2)
    time = add("StringConcat", after_space, after_t)
    for zone in "Z+":
        (time,) = _split(graph, time, zone, 1)
    total = add("Div", _hours(graph, time), 24.0)
    for match, (_, sep, order) in zip(matches, forms, strict=True):
        parts = _numbers(graph, add("Where", match, date, graph.text("")), sep)
        total = add("Add", total, add("Where", match, _day(graph, *(parts[i] for i in order)), 0.0))
    invalid = add("Not", add("Or", known, missing))
    return graph.unless(invalid, total, f'"{text}" must be a date such as 2024-03-01')


def hours(graph: Graph, text: str, missing: str) -> str:
    """Parse 14:05 or 14:05:30 as hours since midnight."""
    known = graph.add("RegexFullMatch", text, pattern=_TIME)
    total = _hours(graph, graph.add("Where", known, text, graph.text("")))
    invalid = graph.add("Not", graph.add("Or", known, missing))
    return graph.unless(invalid, total, f'"{text}" must be a time such as 14:05')


def _hours(graph: Graph, text: str) -> str:
    parts = graph.add("Concat", *_numbers(graph, text, ":"), axis=1)
    return graph.add("MatMul", parts, np.array([[1], [1 / 60], [1 / 3600]]))


def _day(graph: Graph, year: str, month: str, day: str) -> str:
    """Count the days since 1970. Years start in March here, so that a leap day comes last."""
    add = graph.add

    def divide(value: str, divisor: float) -> str:
        quotient = graph.cast(add("Div", value, float(divisor)), np.int64)
        return graph.cast(quotient, np.float64)

    early = graph.cast(add("Less", month, 3.0), np.float64)
    year = add("Sub", year, early)
    month = add("Add", add("Sub", month, 3.0), add("Mul", early, 12.0))
    leaps = add("Add", add("Sub", divide(year, 4), divide(year, 100)), divide(year, 400))
    start = add("Add", add("Mul", year, 365.0), leaps)
    start = add("Add", start, divide(add("Add", add("Mul", month, 153.0), 2.0), 5))
    return add("Sub", add("Add", start, day), float(_DAYS_BEFORE_1970))


def _split(graph: Graph, text: str, sep: str, count: int) -> list[str]:
    """Split text into its first `count` parts. Parts that a row lacks are empty."""
    padded = graph.add("StringConcat", text, graph.text(sep * count + "."))
    parts = graph.add("StringSplit", padded, delimiter=sep, spare_outputs=1)
    return [graph.add("Gather", parts, index, axis=2) for index in range(count)]


def _numbers(graph: Graph, text: str, sep: str) -> list[str]:
    parts = (graph.add("StringConcat", graph.text("0"), p) for p in _split(graph, text, sep, 3))
    return [graph.cast(part, np.float64) for part in parts]
