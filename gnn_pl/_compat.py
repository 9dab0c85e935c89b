"""All that exists only for earlier releases: old import paths, names, hooks and file versions.

Everything may import this module, so it imports the rest of the package only when called.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

REVISION = 4
"""Of the rules by which data is read, encoded and split. Release 0.1 had revision 1.

Revision 2 reads tables as 3 does, but has no cycles of dates, curves, pairs of words or unlabelled
rows, and keeps a molecule's salts.

Revision 3, of release 0.2, lets copies of a row fall on both sides of a split, fits what single
rows hold, keeps 200 levels of a category, and reads no units, subtotals or stereochemistry.
"""

NEXT_SPEC = "next.json"
"""Up to release 0.2, the spec of a run that was about to replace the one in its folder."""

# Import paths.


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    return {f"{old}.{name}": f"{new}.{name}" for name in names.split()}


# Each module of release 0.1 that is gone, and the modules that have its names now.
_MOVED = {
    **dict.fromkeys(("networks", "training", "data.table", "report.sweep"), ""),
    **{
        n: f"core.{n}"
        for n in ["errors", "files", "progress", "ranks", "sparse_batch", "structure"]
    },
    "checkpoint": "inference.checkpoint",
    "folder": "runs.folder",
    "pipeline": "runs.run runs.results",
    "quiet": "lightning.quiet",
    "record": "runs.spec runs.folder",
    "schema": "core.inputs core.tasks",
    "simd": "ops.simd ops.compiling",
    "tasks": "core.tasks.losses",
    **_moved("data", "datasets", "array cifar10 download embedded mnist text tox21"),
    **_moved("data", "preprocessing", "counted molecules"),
    "data.features": "preprocessing.scaling",
    "data.intake": "preprocessing.preprocessor",
    **_moved("data.table", "tables", "cells dates files header numbers spelling writing"),
    "data.table.columns": "preprocessing.columns preprocessing.quantities preprocessing.counts"
    " preprocessing.compounds",
    "data.table.kinds": "preprocessing.kinds",
    "data.table.encoder": "_compat",
    "data.table.module": "datasets.table data.columnar",
    **_moved("networks", "nn", "baselines bsnn catalog group layers pruned resnet wired"),
    **_moved("report", "analysis", "baselines embeddings importance noise units"),
    **_moved("report.sweep", "sweeps", "jobs outputs plots summary tables"),
    "report.tracking": "lightning.tracking",
    "search.callbacks": "lightning.search_callbacks lightning.progress",
    "search.module": "lightning.search_module",
    "search.run": "lightning.find search.cache",
    "search.screen": "analysis.screen",
    **_moved("training", "nn", "edpm rules"),
    **_moved("training", "lightning", "epochs metric"),
    "training.callbacks": "lightning.progress",
    "training.module": "lightning.training_module",
    "training.trainer": "lightning.trainers",
}
_RENAMED = {
    "ColumnFeatures": "StandardScaling",
    "CountFeatures": "CountScaling",
    "Features": "Scaling",
    "PixelFeatures": "PixelScaling",
    "PlainFeatures": "NoScaling",
    "Encoder": "table_reader",
    "Intake": "Preprocessor",
    "Record": "RunSpec",
}
_OLD_NAMES = {new: old for old, new in _RENAMED.items()}


class _OldModules(MetaPathFinder, Loader):
    """Answers an import of an old path with a module that hands out today's objects."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "gnn_pl" or old not in _MOVED:
            return None
        return ModuleSpec(name, self, is_package=not _MOVED[old])

    def exec_module(self, module: ModuleType) -> None:
        homes = _MOVED[module.__name__.partition(".")[2]].split()
        found: dict[str, Any] = {}
        for home in reversed(homes):
            found |= vars(import_module(f"gnn_pl.{home}"))
        found |= {old: found[new] for old, new in _RENAMED.items() if new in found}
        vars(module).update({name: v for name, v in found.items() if not name.startswith("__")})


def keep_old_paths() -> None:
    # First, or the empty folders that an upgraded clone leaves behind would pass for packages.
    sys.meta_path.insert(0, _OldModules())


def current_target(target: Any) -> Any:
    """A config's `_target_` as ours spell it today.

    >>> current_target("gnn_pl.data.embedded.Digits"), current_target("my_lab.Digits")
    ('gnn_pl.Digits', 'my_lab.Digits')
    """
    if target == "pytorch_lightning.loggers.CSVLogger":
        return "gnn_pl.lightning.tracking.CSVLog"
    module, _, name = str(target).removeprefix("gnn_pl.").rpartition(".")
    if not (str(target).startswith("gnn_pl.") and _MOVED.get(module)):
        return target
    public = name in import_module("gnn_pl").__all__
    return f"gnn_pl.{name}" if public else f"gnn_pl.{_MOVED[module].split()[0]}.{name}"


# Names and hooks.


class ReleasedData:
    """A `DataModule`'s preprocessor, in the two halves that release 0.1 had."""

    @property
    def features(self: Any) -> Any:
        return self.preprocessor.scaling

    @features.setter
    def features(self: Any, scaling: Any) -> None:
        if not hasattr(self, "preprocessor"):  # A subclass has a `setup` of its own.
            inputs = getattr(getattr(self, "train", None), "inputs", None)
            self.preprocessor = import_module("gnn_pl").Preprocessor(inputs)
        self.preprocessor = replace(self.preprocessor, scaling=scaling)

    @property
    def reading(self: Any) -> Any:
        return vars(self).get("reading") or self.column_notes()

    @reading.setter
    def reading(self, notes: Any) -> None:
        vars(self)["reading"] = notes

    def fit_features(self: Any, train: Any) -> Any:
        return self.fit_preprocessor(train).scaling

    def encoder(self: Any) -> Any:
        return self.preprocessor if self.preprocessor.columns else None

    def intake(self: Any) -> "Intake":
        return Intake(self.preprocessor)


class SplitSetting:
    """`split` is a method of release 0.1, and now also a setting, which is kept as `split_by`."""

    split_by: str

    def __setattr__(self, name: str, value: Any) -> None:
        # `dataclasses.replace` passes the other object's method.
        setting = getattr(getattr(value, "__self__", None), "split_by", value)
        is_setting = name == "split" and not callable(setting)
        super().__setattr__(*("split_by", setting) if is_setting else (name, value))

    def _renamed_settings(self) -> dict[str, Any]:
        return {"split": self.split_by}


class ReleasedScaling:
    def describe(self) -> dict[str, Any]:
        name = type(self).__name__
        return {"name": _OLD_NAMES.get(name, name), "settings": dict(vars(self))}


def apply_old_hooks(data: Any) -> None:
    """Let a subclass's own `fit_features` and `encoder` have their say in its preprocessor."""
    if type(data).fit_features is not ReleasedData.fit_features:
        data.features = data.fit_features(data.train)
    if type(data).encoder is not ReleasedData.encoder:
        reader, ours = data.encoder() or table_reader([]), data.preprocessor
        kept = {name: getattr(ours, name) for name in ("inputs", "scaling", "kept", "width")}
        data.preprocessor = replace(reader, **kept)


def table_reader(columns: list[Any], kept: list[int] | None = None, **others: Any) -> Any:
    """What was an `Encoder`."""
    return import_module("gnn_pl").Preprocessor(columns=columns, columns_kept=kept, **others)


class ReleasedModel:
    def __post_init__(self: Any) -> None:
        if isinstance(self.preprocessor, Intake):
            self.preprocessor = self.preprocessor._whole

    @property
    def intake(self: Any) -> "Intake":
        return Intake(self.preprocessor)

    def probabilities(self: Any, outputs: Any) -> Any:
        return self.task.probabilities(outputs)


_TABLE_FIELDS = ("identifiers", "missing", "verbatim", "usual")
_COLUMN_KINDS = {
    "Number": "numbers",
    "Flag": "yes or no",
    "Date": "dates",
    "Category": "categories",
    "Words": "English text",
    "Molecule": "molecules",
}


class Intake:
    """A `Preprocessor`, as `model.intake` showed it."""

    def __init__(self, preprocessor: Any) -> None:
        self.inputs, self.kept, self.width = (
            preprocessor.inputs,
            preprocessor.kept,
            preprocessor.width,
        )
        self.features, self.from_array = preprocessor.scaling, preprocessor.from_array
        self.encoder = preprocessor if preprocessor.columns else None
        self._whole = preprocessor

    @property
    def columns(self) -> list[str]:
        return list(self._whole.needed)

    def from_cells(self, cells: Any) -> tuple[Any, Any]:
        x, notes = self._whole.from_cells(cells)
        return x, notes.get("molecule_rejected")

    def describe(self) -> dict[str, Any]:
        about = self._whole.describe()
        types = {kind: name for name, kind in _COLUMN_KINDS.items()}
        columns = [
            {"type": types.get(c.kind, type(c).__name__)} | vars(c) for c in self._whole.columns
        ]
        table = {"columns": columns, "kept": about["columns_kept"]}
        (about["inputs"] or {}).pop("columns", None)
        return {key: about[key] for key in ("inputs", "kept", "width")} | {
            "features": ReleasedScaling.describe(self.features),
            "encoder": table | {key: about[key] for key in _TABLE_FIELDS} if columns else None,
        }


def fill_setting(search: Any, setting: str) -> None:
    """A user's subclass may read `self.neurons`, and the like, for the value that was chosen."""
    if not type(search).__module__.startswith("gnn_pl."):
        setattr(search, setting, search.chosen_[setting])


# Revision 1 of the rules for reading, which a run that was begun under them must keep to.


def header_by_names(rows: Any, names: Any, found: Callable[..., int]) -> int:
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    return max(range(len(rows)), key=lambda i: (found(rows[i], names), filled[i] > max(filled) / 2))


def is_total(label: str, seen_above: bool) -> bool:
    return bool(re.fullmatch(r"(grand total|totals?|sum):?( ?\(.*\))?", label)) and not seen_above


def suit_old_structure(wiring: Any) -> None:
    """A structure of release 0.1 names the inputs that its rules gave, so read by those."""
    package = import_module("gnn_pl")
    if wiring.file is None or wiring.data.rules_revision < 2:
        return
    structure = package.Structure.load(wiring.file)
    with import_module("numpy").load(Path(wiring.file).expanduser()) as arrays:
        if arrays["format_version"] > 1:
            return
    try:
        wiring.data_for(structure)
    except package.InputError:
        wiring.data.follow_revision(1)
        wiring.data.setup()


def were_flags(labels: Iterable[str], revision: int) -> bool:
    spelling = import_module("gnn_pl.tables.spelling")
    return revision < 2 and all(spelling.folded(label) in spelling.FLAGS for label in labels)


# File versions. Each function takes any released version, and gives today's.


def migrate_structure(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    if int(arrays["format_version"]) > 1:
        return arrays
    return {**arrays, "screened_from": json.loads(str(arrays["settings"])).get("screened_from", 0)}


def migrate_checkpoint(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    about = dict(checkpoint["gnn_pl"])
    if about["format_version"] > 1:
        return about
    intake = about.pop("intake")
    table, scaling = intake["encoder"] or {"columns": [], "kept": None}, intake["features"]
    columns = [dict(column) for column in table["columns"]]
    about["preprocessor"] = {
        **{key: intake[key] for key in ("inputs", "kept", "width")},
        **{key: table[key] for key in _TABLE_FIELDS if key in table},
        "scaling": {
            "kind": _RENAMED.get(scaling["name"], scaling["name"]),
            "fitted": scaling["settings"],
        },
        "columns": [
            {"kind": _COLUMN_KINDS.get(name := column.pop("type"), name), "fitted": column}
            for column in columns
        ],
        "columns_kept": table["kept"],
        "revision": 1,
    }
    about["network"] = about["network"] or {"name": None, "settings": {}}
    # The rule's settings were not stored. EDPM shows itself by its running mean.
    rule = "EDPM" if "rule.mean_energy" in checkpoint["state_dict"] else "BP"
    about["training"] = {"rule": {"name": rule, "settings": {}}}
    for optimizer in checkpoint.get("optimizer_states", [])[:1]:
        rates = optimizer["param_groups"][0]
        about["training"] |= {"lr": rates.get("initial_lr", rates["lr"])}
        about["training"] |= {"weight_decay": rates.get("weight_decay", 0)}
    return about


def migrate_spec(content: dict[str, Any]) -> dict[str, Any]:
    content = dict(content)
    return content if content.pop("format_version") > 1 else content | {"revision": 1}


def require_seed(structure: Path | None, seed: int, owner: str, cure: str) -> None:
    """Release 0.1 recorded no seed for a run from Python, but its structure has one."""
    package = import_module("gnn_pl")
    found = package.Structure.load(structure).settings.get("seed", seed) if structure else seed
    if found != seed:
        raise package.InputError(f"{owner} has seed={found}, not {seed}. {cure}")
