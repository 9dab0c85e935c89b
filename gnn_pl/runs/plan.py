"""From a program's objects to the run that the same command would be, with its recipes."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from torch import Tensor

import gnn_pl
from gnn_pl.core.given import given_settings
from gnn_pl.core.serialization import defaults_of, settings_of
from gnn_pl.data.module import DataModule
from gnn_pl.methods.catalog import GIVEN_BY_RUN, NetworkFactory, needs_structure
from gnn_pl.methods.search import Search
from gnn_pl.nn.rules import Rule
from gnn_pl.runs.defaults import Settings, defaults, merged, option, options, recipe, usual_choices
from gnn_pl.runs.folder import RunFolder
from gnn_pl.runs.spec import RunSpec
from gnn_pl.runs.usual import bundles_are_usual


@dataclass(kw_only=True)
class Plan:
    """The parts of a run. Without a `network`, it is a search.

    Args:
        optimizer, trainer: The settings that were given for each.
        batching: What a recipe changes in how the data is cut into batches and augmented.
        others: The settings of the top level, such as `seed`.
    """

    data: DataModule
    search: Search | None
    max_inputs: int | None
    network: NetworkFactory | None = None
    rule: Rule | None = None
    optimizer: Settings = field(default_factory=dict)
    trainer: Settings = field(default_factory=dict)
    batching: Settings = field(default_factory=dict)
    others: Settings = field(default_factory=dict)

    def completed(self, resumed: RunFolder | None = None) -> "Plan":
        """With the search and the rule that go with the model, unless others were given."""
        usual = usual_choices(self._model())
        search = self.search
        if search is None and (self.network is None or needs_structure(self.network)):
            chosen = self._model(), _Part.of(self.data).choice("data")
            files = getattr(self.data, "path", None), self.others.get("structure")
            plain = self.network and not getattr(self.network, "keywords", {}).get("triton")
            bundles = plain and bundles_are_usual(*chosen, *files, resumed)
            search = _built("search", "bundles" if bundles else usual["search"])
        return replace(self, search=search, rule=self.rule or _built("rule", usual["rule"]))

    def tuned(self) -> "Plan":
        """With its recipe's settings, wherever the user gave none."""
        tuned, plan = recipe(self._choices()), copy.copy(self)
        if self.search and "search" in tuned:
            plan.search, given = copy.copy(self.search), given_settings(self.search)
            vars(plan.search).update({k: v for k, v in tuned["search"].items() if k not in given})
        if self.network and "model" in tuned:
            keywords = getattr(self.network, "keywords", {})
            plan.network = partial(self.network, **tuned["model"] | keywords)
        given = given_settings(self.data)
        plan.batching = {k: v for k, v in tuned.get("data", {}).items() if k not in given}
        plan.optimizer = tuned.get("optimizer", {}) | self.optimizer
        plan.trainer = tuned.get("trainer", {}) | self.trainer
        plan.others = {k: v for k, v in tuned.items() if k == "monitor"} | self.others
        return plan

    def spec(self, asked: "Plan") -> RunSpec:
        """What a command records for the same run. `asked` is this plan before it was `tuned`."""
        choices, parts = self._choices(), self._parts()
        settings = merged(defaults(choices), recipe(choices))
        for group, part in parts.items():
            settings[group] = part.written(option(group, choices[group]))
        settings["data"] |= self.batching
        if self.search:
            settings["search"]["max_inputs"] = self.max_inputs
        if self.data.data_dir is not None:
            settings["data_dir"] = str(self.data.data_dir)
        given = {"optimizer": self.optimizer, "trainer": self.trainer} | self.others
        settings = merged(settings | {"callbacks": option("callbacks", "default")}, _plain(given))
        typed = [*parts, *(f"{g}.{k}" for g, part in asked._parts().items() for k in part.given)]
        typed += [f"{group}.{k}" for group in ("optimizer", "trainer") for k in vars(asked)[group]]
        command = "train" if self.network else "search"
        return RunSpec(command, settings, choices, [*typed, *asked.others], str(Path.cwd()))

    def _parts(self) -> dict[str, "_Part"]:
        objects = {"data": self.data, "search": self.search, "rule": self.rule}
        parts = {group: _Part.of(part) for group, part in objects.items() if part is not None}
        return parts | ({"model": _Part.of_factory(self.network)} if self.network else {})

    def _model(self) -> str | None:
        if self.network:
            return _Part.of_factory(self.network).choice("model")
        search = self.search and _Part.of(self.search).choice("search")
        return next(
            (m for m in options("model") if search and usual_choices(m)["search"] == search), "gnn"
        )

    def _choices(self) -> dict[str, str | None]:
        chosen = {group: part.choice(group) for group, part in self._parts().items()}
        trainer = option("trainer", "cpu") | _plain(self.trainer)
        chosen["trainer"] = _nearest("trainer", options("trainer"), trainer)
        return usual_choices(self._model()) | {"search": None, "contender": None} | chosen


@dataclass
class _Part:
    """A data set, search, rule or network, as a config would describe it."""

    target: str
    settings: Settings
    usual: Settings
    given: list[str]

    @classmethod
    def of(cls, part: Any) -> "_Part":
        settings = {name: value for name, value in settings_of(part).items() if name != "data_dir"}
        given = [name for name in given_settings(part) if name in settings]
        return cls(_target(type(part)), _plain(settings), _plain(defaults_of(type(part))), given)

    @classmethod
    def of_factory(cls, factory: NetworkFactory) -> "_Part":
        kind, given = getattr(factory, "func", factory), getattr(factory, "keywords", {})
        usual = {k: v for k, v in defaults_of(kind).items() if k not in GIVEN_BY_RUN}
        return cls(_target(kind), _plain(usual | given), _plain(usual), list(given))

    def choice(self, group: str) -> str | None:
        """Our option for this class, or of several, the one with the most of its settings."""
        names = [name for name in options(group) if option(group, name)["_target_"] == self.target]
        return _nearest(group, names, self.settings)

    def written(self, listed: Settings) -> Settings:
        """The `listed` keys of its option, and any other that is not at its default."""
        if not listed:
            return {"_target_": self.target} | self.settings
        changed = {
            name: value
            for name, value in self.settings.items()
            if value != self.usual.get(name) or (value is not None and name in listed)
        }
        return listed | changed


def _nearest(group: str, names: Any, settings: Settings) -> str | None:
    def distance(name: str) -> int:
        return sum(settings.get(key) != value for key, value in option(group, name).items())

    return min(names, key=distance, default=None)


def _built(group: str, name: str | None) -> Any:
    return name and getattr(gnn_pl, option(group, name)["_target_"].rpartition(".")[2])()


def _target(kind: Any) -> str:
    kind = kind if hasattr(kind, "__qualname__") else type(kind)
    ours = kind.__module__.startswith("gnn_pl.") and kind.__qualname__ in dir(gnn_pl)
    return f"{'gnn_pl' if ours else kind.__module__}.{kind.__qualname__}"


def _plain(value: Any) -> Any:
    """As JSON holds it. Of an object that has no such form, just enough to see it change."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Path):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, np.ndarray | Tensor):
        array = value.numpy(force=True) if isinstance(value, Tensor) else value
        return f"<array {joblib.hash(array)}>"
    return f"<{_target(value)}>"
