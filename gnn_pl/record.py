"""`run.json`: what a run was asked to do, so that it can be resumed and compared with others."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gnn_pl.errors import InputError, require_format
from gnn_pl.files import write_json

FORMAT_VERSION = 1
NAME, ERROR = "run.json", "error.txt"
# These say where things are kept and shown, and change no result.
INCIDENTAL = ("resume", "data_dir", "cache_dir", "data.cache_dir", "logger", "callbacks.progress")


@dataclass
class Record:
    """
    Args:
        settings: The config, with interpolations as they were written.
        choices: The option of each config group.
        typed: The keys that the command line set. Any others follow from those.
        cwd: Where the command started. Paths in `settings` may be relative to it.
        rows: A hash of the data, once that has been read.
    """

    command: str = "train"
    settings: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str | None] = field(default_factory=dict)
    typed: list[str] = field(default_factory=list)
    cwd: str = "."
    rows: str | None = None

    def save(self, folder: Path) -> None:
        write_json(folder / NAME, {"format_version": FORMAT_VERSION} | asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Record":
        path = folder / NAME
        if not path.is_file():
            raise InputError(f"{folder} is not a run's folder: it has no {NAME}.")
        try:
            content = json.loads(path.read_bytes())
            require_format(content.pop("format_version"), FORMAT_VERSION)
            record = cls(**content)
            record.values()
        except InputError as error:
            raise InputError(f"{path} cannot be used. {error}") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged, so the run's settings are unknown.") from error
        return record

    def values(self) -> dict[str, Any]:
        """Every choice and setting that bears on the result, by its key on the command line."""
        values = self.choices | {k: v for k, v in flat(self.settings).items() if v is not None}
        return {key: value for key, value in values.items() if not under(key, INCIDENTAL)}

    def require_same(self, other: "Record", owner: str, cure: str) -> None:
        """Refuse settings or data that differ from the `other`'s, who is called `owner`."""
        ours, theirs = ({"command": r.command} | r.values() for r in (self, other))
        for key in ours | theirs:
            if ours.get(key) != theirs.get(key):
                here, there = (written(values.get(key)) for values in (ours, theirs))
                raise InputError(f"{owner} has {key}={there}, not {here}. {cure}")
        if self.rows and other.rows and self.rows != other.rows:
            raise InputError(f"{owner} read other data: the rows or their targets differ. {cure}")


def flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """
    >>> flat({"seed": 0, "model": {"hidden": [5, 3]}})
    {'seed': 0, 'model.hidden': [5, 3]}
    """
    values: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            values |= {f"{key}.{inner}": leaf for inner, leaf in flat(value).items()}
        else:
            values[key] = value
    return values


def under(key: str, parents: tuple[str, ...]) -> bool:
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def written(value: Any) -> str:
    """A value as one types it.

    >>> written([500, 300]), written(None), written("gnn")
    ('[500,300]', 'null', 'gnn')
    """
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
