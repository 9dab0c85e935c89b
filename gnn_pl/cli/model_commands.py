"""The commands that use a finished run: predict, evaluate, export and report."""

from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from gnn_pl.cli.settings import build, check_keys, import_own, plain, require_known_classes
from gnn_pl.core.errors import InputError, require, require_extra
from gnn_pl.core.files import as_json
from gnn_pl.core.overwrite_guard import require_replaceable, write_output
from gnn_pl.inference.evaluate import evaluate_data, evaluate_file
from gnn_pl.inference.model import TrainedModel, load_model
from gnn_pl.inference.predict import predict_file
from gnn_pl.methods.catalog import NetworkFactory
from gnn_pl.report.score_tables import print_evaluation
from gnn_pl.runs.folder import require_not_of_a_run
from gnn_pl.runs.spec import RunSpec

_SPELLING = "gnn_pl.data.io.options.ReadOptions"
_DECISIONS = ("threshold", "positive", "interval")


def predict(settings: dict[str, Any]) -> None:
    model = _model(settings, ("input", "output"), ("keep", "data", "explain", "terms", *_DECISIONS))
    asked = {key: settings[key] for key in ("explain", "terms", *_DECISIONS)}
    source, output = settings["input"], settings["output"]
    rows = predict_file(model, source, output, settings["keep"], **asked, **_spelling(settings))
    print(f"{output} has {rows:,} rows of predictions.")


def evaluate(settings: dict[str, Any]) -> None:
    model = _model(settings, (), ("input", "output", "data", "by", *_DECISIONS))
    asked = {key: settings[key] for key in ("by", *_DECISIONS)}
    if (output := settings["output"]) is not None:
        require(str(output).endswith(".json"), "output", output, "a .json file")
        require_replaceable(output, "evaluate")
    if settings["input"] is None:
        data, spec = _data_of(Path(settings["run"]).expanduser())
        with chdir(spec.cwd if Path(spec.cwd).is_dir() else "."):  # Its paths may be relative.
            data.setup()
            if spec.rows != data.fingerprint():
                raise InputError(
                    "The run's data has changed since, so its test rows are unknown. Give labelled "
                    "rows as input=FILE."
                )
            metrics = evaluate_data(model, data, **asked)
    else:
        metrics = evaluate_file(model, str(settings["input"]), **asked, **_spelling(settings))
    print_evaluation(metrics, settings["by"])
    if output is not None:
        with write_output(output, "evaluate") as file:
            file.write(as_json(metrics))


def export(settings: dict[str, Any]) -> None:
    require_extra("onnx", "onnx")
    from gnn_pl.inference.export import export_onnx

    asked = "raw", "threshold", "positive"
    model = _model(settings, ("output",), asked)
    export_onnx(model, settings["output"], **{key: settings[key] for key in asked})
    print(f"The graph is in {settings['output']}.")


def report(settings: dict[str, Any]) -> None:
    from gnn_pl.sweeps.outputs import report_sweep  # matplotlib takes a second.

    check_keys(settings, ("runs", "output", "metrics"))
    runs, output = settings["runs"], settings["output"]
    require(runs not in (None, []), "runs", runs, "given: a sweep's folder, or a list of folders")
    folders = [Path(str(folder)).expanduser() for folder in _listed(runs)]
    target = folders[0] if output is None else Path(str(output)).expanduser()
    report_sweep(folders, target, [str(name) for name in _listed(settings["metrics"] or [])])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _model(
    settings: dict[str, Any], paths: tuple[str, ...], others: tuple[str, ...]
) -> TrainedModel:
    check_keys(settings, ("run", "network", "imports", *paths, *others))
    for key in ("run", *paths):
        require(isinstance(settings[key], str | int), key, settings[key], "given, as a path")
        settings[key] = str(settings[key])
    if settings["output"] is not None:
        require_not_of_a_run(str(settings["output"]))
    import_own(settings["imports"])
    return load_model(settings["run"], _own_network(settings))


def _own_network(settings: dict[str, Any]) -> NetworkFactory | None:
    """The class that the user named, with the settings that the run gave it."""
    if (target := settings["network"]) is None:
        return None
    recorded = {}
    with suppress(InputError):  # A checkpoint may be alone, and then has to have them itself.
        recorded = _spec_of(Path(settings["run"]).expanduser()).settings.get("model", {})
    stored = {k: v for k, v in recorded.items() if not str(v).startswith(("<", "${"))}
    model = (stored if stored.get("_target_") == target else {}) | {"_target_": target}
    require_known_classes(model, "Load it in Python.", asked={"_target_": target})
    return cast(NetworkFactory, build("network", model | {"_partial_": True}))


def _spec_of(run: Path) -> RunSpec:
    return RunSpec.load(run if run.is_dir() else run.parent)


def _spelling(settings: dict[str, Any]) -> dict[str, Any]:
    return vars(build("data", settings["data"] | {"_target_": _SPELLING}))


def _data_of(run: Path) -> tuple[Any, RunSpec]:
    """The run's data set, which must be one of our own classes, and its spec."""
    remedy = "Give a table of labelled rows as input=FILE."
    try:
        spec = _spec_of(run)
    except InputError as error:
        raise InputError(f"{error} The run's test rows are unknown. {remedy}") from error
    if "data" not in spec.settings:
        raise InputError(f"The run recorded no settings, so its test rows are unknown. {remedy}")
    config = OmegaConf.create(spec.settings)
    settings = plain(config.data) | {"data_dir": config.data_dir}
    require_known_classes(settings, remedy)
    data = build("data", settings)
    data.follow_rules(spec.rules)
    return data, spec
