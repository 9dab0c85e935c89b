"""Writing a sweep's summary to the terminal, and as Markdown, CSV and plots."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gnn_pl.core.overwrite_guard import require_replaceable, write_output
from gnn_pl.data.io.writing import write_table
from gnn_pl.sweeps.across_runs import out_of_fold, pooled_scores, stability
from gnn_pl.sweeps.jobs import find_jobs
from gnn_pl.sweeps.plots import numeric_axes, plot_scores
from gnn_pl.sweeps.summary import Summary
from gnn_pl.sweeps.tables import Section, difference_records, mean_records, sections


def report_sweep(folders: Sequence[Path], output: Path, requested: Sequence[str] = ()) -> None:
    """Summarise the runs beneath `folders` into `output`, and print the tables."""
    summary = Summary(find_jobs(folders))
    metrics = summary.metrics(requested)
    pooled = out_of_fold(summary)
    parts = sections(summary, metrics, [pooled_scores(summary, pooled), stability(summary)])
    plots = {k: "summary_" + re.sub(r"[^\w.]", "_", k) + ".png" for k in numeric_axes(summary)}
    tables = {
        "summary.csv": pa.Table.from_pylist(mean_records(summary)),
        "differences.csv": pa.Table.from_pylist(difference_records(summary)),
    } | {f"out_of_fold_{number}.csv": table for number, table in pooled.items()}
    for name in ("summary.md", *tables, *plots.values()):
        require_replaceable(output / name, "report")
    for key, name in plots.items():
        with write_output(output / name, "report") as file:
            file.write(plot_scores(summary, key, metrics))
    for name, table in tables.items():
        write_table(output / name, [table], "report")
    images = [f"![Scores against {_escaped(key)}]({name})\n" for key, name in plots.items()]
    with write_output(output / "summary.md", "report") as file:
        file.write("\n".join([*map(_markdown, parts), *images]).encode())
    for section in parts:
        _print(section)
    print(f"These are in {output}: {', '.join(['summary.md', *tables, *plots.values()])}")


def _print(section: Section) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 250  # In a file, long lines read better than folded cells.
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading in section.headings:
        table.add_column(Text(heading.replace("/", "/\n")), overflow="fold")
    for row in section.rows:
        table.add_row(*map(Text, row))
    console.print(Text.assemble((f"{section.title}. ", "bold"), section.note), table)


def _markdown(section: Section) -> str:
    headings, *rows = (" | ".join(map(_escaped, row)) for row in (section.headings, *section.rows))
    lines = [f"| {headings} |", "|---" * len(section.headings) + "|", *(f"| {r} |" for r in rows)]
    return f"## {section.title}\n\n{_escaped(section.note)}\n\n" + "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    r"""Escape the characters that Markdown would interpret.

    >>> print(_escaped("a|b <i> [x](y) max_epochs _a_ [1, 2]"))
    a\|b \<i> [x]\(y) max_epochs \_a\_ [1, 2]
    """
    active = r"[\\`*|<&$~]|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(active, r"\\\g<0>", " ".join(text.split()))
