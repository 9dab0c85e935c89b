"""Reading dates and times of day from text, in ONNX's own operators."""

import numpy as np

from gnn_pl.nn.onnx_graph import Graph

_MONTH, _DAY = r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_TIME = r"\d{1,3}:[0-5]\d(:[0-5]\d(\.\d+)?)?"
_DAYS_BEFORE_1970 = 719_469  # From the last of February in the year 0.


def days(graph: Graph, text: str, gap: str, day_first: bool | None) -> str:
    """Since 1970. It reads 2024-03-01, 1.3.2024, and 1/3/2024 in the training file's order."""
    add, end = graph.add, rf"([T ]{_TIME}(Z|\+00:00)?)?"
    forms = [(rf"\d{{4}}-{_MONTH}-{_DAY}", "-", (0, 1, 2))]
    if day_first is not False:
        forms.append((rf"{_DAY}\.{_MONTH}\.\d{{4}}", ".", (2, 1, 0)))
    if day_first is not None:
        pattern = rf"{_DAY}/{_MONTH}" if day_first else rf"{_MONTH}/{_DAY}"
        forms.append((pattern + r"/\d{4}", "/", (2, 1, 0) if day_first else (2, 0, 1)))
    matches = [add("RegexFullMatch", text, pattern=pattern + end) for pattern, _, _ in forms]
    known = graph.any(matches)
    date, after_space = _cut(graph, add("Where", known, text, graph.text("")), " ", 2)
    date, after_t = _cut(graph, date, "T", 2)
    time = add("StringConcat", after_space, after_t)
    for zone in "Z+":
        (time,) = _cut(graph, time, zone, 1)
    total = add("Div", _hours(graph, time), 24.0)
    for match, (_, mark, order) in zip(matches, forms, strict=True):
        parts = _numbers(graph, add("Where", match, date, graph.text("")), mark)
        total = add("Add", total, add("Where", match, _day(graph, *(parts[i] for i in order)), 0.0))
    unread = add("Not", add("Or", known, gap))
    return graph.unless(unread, total, f'"{text}" must be a date such as 2024-03-01')


def hours(graph: Graph, text: str, gap: str) -> str:
    """Since midnight. It reads 14:05 and 14:05:30."""
    known = graph.add("RegexFullMatch", text, pattern=_TIME)
    total = _hours(graph, graph.add("Where", known, text, graph.text("")))
    unread = graph.add("Not", graph.add("Or", known, gap))
    return graph.unless(unread, total, f'"{text}" must be a time such as 14:05')


def _hours(graph: Graph, text: str) -> str:
    parts = graph.add("Concat", *_numbers(graph, text, ":"), axis=1)
    return graph.add("MatMul", parts, np.array([[1], [1 / 60], [1 / 3600]]))


def _day(graph: Graph, year: str, month: str, day: str) -> str:
    """The year is taken to start in March, so that a leap day is its last."""
    add = graph.add

    def whole(value: str, divisor: float) -> str:
        quotient = graph.cast(add("Div", value, float(divisor)), np.int64)
        return graph.cast(quotient, np.float64)

    early = graph.cast(add("Less", month, 3.0), np.float64)
    year, month = (
        add("Sub", year, early),
        add("Add", add("Sub", month, 3.0), add("Mul", early, 12.0)),
    )
    leaps = add("Add", add("Sub", whole(year, 4), whole(year, 100)), whole(year, 400))
    start = add("Add", add("Mul", year, 365.0), leaps)
    start = add("Add", start, whole(add("Add", add("Mul", month, 153.0), 2.0), 5))
    return add("Sub", add("Add", start, day), float(_DAYS_BEFORE_1970))


def _cut(graph: Graph, text: str, mark: str, count: int) -> list[str]:
    """The first `count` parts between marks. Those that a row lacks are empty."""
    padded = graph.add("StringConcat", text, graph.text(mark * count + "."))
    parts = graph.add("StringSplit", padded, delimiter=mark, spare_outputs=1)
    return [graph.add("Gather", parts, place, axis=2) for place in range(count)]


def _numbers(graph: Graph, text: str, mark: str) -> list[str]:
    parts = (
        graph.add("StringConcat", graph.text("0"), part) for part in _cut(graph, text, mark, 3)
    )
    return [graph.cast(part, np.float64) for part in parts]
