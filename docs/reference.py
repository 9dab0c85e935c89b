"""Writes reference.md from the public names' docstrings: `make docs`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent
from typing import Any

import gnn_pl

PAGE = Path(__file__).with_suffix(".md")
SECTIONS = {
    "runs": "Whole runs",
    "estimators": "scikit-learn estimators",
    "lightning": "In your own Trainer",
    "wiring": "Thinning your own model",
    "mending": "Mending noisy inputs",
    "inference": "Trained models",
    "search": "Searches",
    "nn": "Networks and rules",
    "datasets": "Data sets",
    "data": "Data of your own",
    "preprocessing": "Preprocessing",
    "core": "What all parts speak",
}


def arguments(thing: Any) -> list[inspect.Parameter]:
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return []
    called = thing.__init__ if inspect.isclass(thing) else thing
    if not getattr(called, "__module__", "").startswith("gnn_pl"):
        return []
    return [p for name, p in inspect.signature(called).parameters.items() if name != "self"]


def members(kind: Any) -> Iterator[tuple[str, Any]]:
    """The public methods and properties that a class adds to its public bases."""
    if not inspect.isclass(kind):
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("gnn_pl")]
    shown = [base for base in ours[1:] if base.__name__ in gnn_pl.__all__]
    foreign = [base for base in kind.__mro__ if base not in ours]
    seen = set()
    for base in ours:
        for name, member in vars(base).items():
            hook = any(hasattr(other, name) for other in foreign) and not _own_doc(member)
            if name[0] == "_" or name in seen or hook:
                continue
            seen.add(name)
            callable_ = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            if (callable_ or isinstance(member, property)) and not any(
                hasattr(other, name) for other in shown
            ):
                yield name, getattr(kind, name)


def _own_doc(member: Any) -> str | None:
    return getattr(member, "__func__", member).__doc__


def _signature(name: str, thing: Any) -> str:
    if isinstance(thing, property):
        return name
    shown = [p.replace(annotation=p.empty) for p in arguments(thing)]
    return f"{name}{inspect.Signature(shown)}"


def _markdown(thing: Any) -> str:
    parts = []
    for block in (inspect.getdoc(thing) or "").split("\n\n"):
        heading, _, body = block.partition("\n")
        if block.startswith(">>>"):
            block = f"```pycon\n{block}\n```"
        elif heading in ("Args:", "Attributes:"):
            items = (" ".join(item.split()) for item in re.split(r"\n(?=\S)", dedent(body)))
            named = (item.partition(": ") for item in items)
            lines = (f"- `{'`, `'.join(names.split(', '))}`: {text}" for names, _, text in named)
            block = "Attributes:\n\n" * (heading != "Args:") + "\n".join(lines)
        elif heading in ("Returns:", "Shape:"):
            block = f"{heading} {' '.join(body.split())}"
        parts.append(block)
    return "\n\n".join(parts)


def page() -> str:
    things = {name: getattr(gnn_pl, name) for name in gnn_pl.__all__}
    index, parts = ["| Part | Names |", "|---|---|"], []
    for package, title in SECTIONS.items():
        names = [n for n, thing in things.items() if thing.__module__.split(".")[1] == package]
        index.append(f"| {title} | {', '.join(f'[`{n}`](#{n.lower()})' for n in names)} |")
        parts.append(f"## {title}")
        for name in names:
            parts += [f"### {name}", f"`{_signature(name, things[name])}`", _markdown(things[name])]
            for method, member in members(things[name]):
                kind = type(inspect.getattr_static(things[name], method))
                mark = f"@{kind.__name__} " if kind in (classmethod, staticmethod) else ""
                heading = f"#### `{mark}{_signature(f'{name}.{method}', member)}`"
                parts += [heading, _markdown(member)]
    intro = (
        "Import each of these from `gnn_pl`. `make docs` writes this page from their docstrings."
    )
    return "\n\n".join(["# Reference", intro, "\n".join(index), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
