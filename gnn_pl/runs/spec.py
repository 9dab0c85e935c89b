"""`run.json`: what a run was asked to do, so that it can be resumed and compared with others."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gnn_pl.core.errors import InputError, require_format
from gnn_pl.core.files import SPEC, write_json
from gnn_pl.formats.rules import REVISION, Rules
from gnn_pl.formats.run_spec import SPEC_VERSION, migrate_spec
from gnn_pl.runs.config import GROUPS, defaults_without_recipes, options

# These keys say where things are kept and shown, and change no result.
INCIDENTAL = (
    *("resume", "imports", "data_dir", "cache_dir", "data.cache_dir", "data.on_disk"),
    *("logger", "callbacks.progress"),
)
# These keys decide the structure, and are all that a search and a training have in common.
_SEARCH_KEYS = ("seed", "data", "search", "structure", "shuffle_structure")


@dataclass
class RunSpec:
    """A run's settings, in the same form whether it came from a command or from Python.

    Args:
        command: `train` or `search`.
        settings: The config, with interpolations as they were written. Release 0.1 left it empty
            for a run from Python.
        choices: The option of each config group.
        typed: The keys that the user set. All other settings are defaults.
        cwd: Where the run started. Paths in `settings` may be relative to it.
        rows: A hash of the data, once that has been read.
        revision: The number of the `rules` that the run began with.
    """

    command: str = "train"
    settings: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str | None] = field(default_factory=dict)
    typed: list[str] = field(default_factory=list)
    cwd: str = "."
    rows: str | None = None
    revision: int = REVISION

    @property
    def rules(self) -> Rules:
        """The rules that the run began with, and keeps when it is resumed."""
        return Rules.of_revision(self.revision)

    def save(self, folder: Path) -> None:
        """Write `run.json` in this folder."""
        write_json(folder / SPEC, {"format_version": SPEC_VERSION} | asdict(self))

    @classmethod
    def load(cls, folder: Path, name: str = SPEC) -> "RunSpec":
        """Read a folder's `run.json`, of this release or an earlier one."""
        path = folder / name
        if not path.is_file():
            raise InputError(f"{folder} is not a run's folder: it has no {name}.")
        try:
            content = json.loads(path.read_bytes())
            require_format(content["format_version"], SPEC_VERSION)
            spec = cls(**migrate_spec(content))
            spec.values()
        except InputError as error:
            raise InputError(f"{path} cannot be used. {error}") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged, so the run's settings are unknown.") from error
        return spec

    def values(self) -> dict[str, Any]:
        """Give every choice and setting that affects the result, under its command-line key.

        A key that is newer than the run has its default, which must keep the old behaviour.
        """
        own = flat(self.settings)
        newer = flat(defaults_without_recipes(self.choices)) if own else {}
        values = own | {key: value for key, value in newer.items() if key not in own}
        values = self.choices | {k: v for k, v in values.items() if v is not None}
        return {key: value for key, value in values.items() if not is_under(key, INCIDENTAL)}

    def require_same(self, other: "RunSpec", owner: str, remedy: str) -> None:
        """Raise if a setting or the data differs from `other`, which the message calls `owner`."""
        if key := self._first_difference(other):
            here, there = (written(spec.values().get(key)) for spec in (self, other))
            raise InputError(f"{owner} has {key}={there}, not {here}. {remedy}")
        if self.rows and other.rows and self.rows != other.rows:
            raise InputError(f"{owner} read other data: the rows or their targets differ. {remedy}")

    def _first_difference(self, other: "RunSpec") -> str | None:
        """Find the key of a setting that differs, or of the choice that made it differ."""
        current, stored = self.values(), other.values()
        only = _SEARCH_KEYS if self.command != other.command else None
        differing = [
            key
            for key in (current | stored if other.settings else ())
            if _compared(current.get(key)) != _compared(stored.get(key))
            and (only is None or is_under(key, only))
            and not self._is_new_default(key, other)
        ]
        # A choice is only a name for its settings, so alone it is no difference.
        settings = [key for key in differing if key not in self.choices | other.choices]
        choices = [g for g in GROUPS if g in differing and any(is_under(s, (g,)) for s in settings)]
        return next(iter(choices + settings), None)

    def _is_new_default(self, key: str, other: "RunSpec") -> bool:
        """Tell whether this is an unset setting that a user's own class has gained since."""
        group, _, name = key.partition(".")
        own = group in ("data", "search", "rule", "model") and name and group in other.settings
        return bool(
            own
            and self.choices.get(group) not in options(group)
            and key not in flat(other.settings)
            and not is_under(key, tuple(typed for typed in self.typed if typed != group))
        )


def _compared(value: Any) -> Any:
    """Treat a list of one name as that name, and an empty list as null."""
    return next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value


def flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn nested settings into one dictionary with dotted keys.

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


def is_under(key: str, parents: tuple[str, ...]) -> bool:
    """Tell whether a dotted key is one of `parents`, or lies beneath one."""
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def written(value: Any) -> str:
    """Write a value as it is typed on the command line.

    >>> written([500, 300]), written(None), written("gnn")
    ('[500,300]', 'null', 'gnn')
    """
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
