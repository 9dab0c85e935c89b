"""The commands that use a finished run: predict, evaluate, export and report."""

from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from gnn_pl.cli.settings import build, import_modules, plain, require_known_classes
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

_DECISIONS = ("threshold", "positive", "interval")


def predict(settings: dict[str, Any]) -> None:
    """Write a row of predictions for each row of the input."""
    model = _load(settings, "input", "output")
    options = {key: settings[key] for key in ("explain", "terms", *_DECISIONS)}
    source, output = settings["input"], settings["output"]
    rows = predict_file(
        model, source, output, settings["keep"], **options, **_read_options(settings)
    )
    print(f"{output} has {rows:,} rows of predictions.")


def evaluate(settings: dict[str, Any]) -> None:
    """Score a model on a labelled table, or on its run's test rows."""
    model = _load(settings)
    options = {key: settings[key] for key in ("by", *_DECISIONS)}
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
            metrics = evaluate_data(model, data, **options)
    else:
        metrics = evaluate_file(model, str(settings["input"]), **options, **_read_options(settings))
    print_evaluation(metrics, settings["by"])
    if output is not None:
        with write_output(output, "evaluate") as file:
            file.write(as_json(metrics))


def export(settings: dict[str, Any]) -> None:
    """Write a model as an ONNX graph."""
    require_extra("onnx", "onnx")
    from gnn_pl.inference.export import export_onnx

    options = {key: settings[key] for key in ("raw", "threshold", "positive")}
    export_onnx(_load(settings, "output"), settings["output"], **options)
    print(f"The graph is in {settings['output']}.")


def report(settings: dict[str, Any]) -> None:
    """Summarise the runs of a sweep in tables and plots."""
    from gnn_pl.sweeps.outputs import report_sweep  # It imports matplotlib, which is slow.

    runs, output = settings["runs"], settings["output"]
    require(runs not in (None, []), "runs", runs, "given: a sweep's folder, or a list of folders")
    folders = [Path(str(folder)).expanduser() for folder in _listed(runs)]
    target = folders[0] if output is None else Path(str(output)).expanduser()
    report_sweep(folders, target, [str(name) for name in _listed(settings["metrics"] or [])])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _load(settings: dict[str, Any], *required_paths: str) -> TrainedModel:
    for key in ("run", *required_paths):
        require(isinstance(settings[key], str | int), key, settings[key], "given, as a path")
        settings[key] = str(settings[key])
    if settings["output"] is not None:
        require_not_of_a_run(str(settings["output"]))
    import_modules(settings["imports"])
    return load_model(settings["run"], _custom_network(settings))


def _custom_network(settings: dict[str, Any]) -> NetworkFactory | None:
    """Return the network class that the user named, bound to the run's settings for it."""
    if (target := settings["network"]) is None:
        return None
    recorded = {}
    with suppress(InputError):  # Without a run.json, the checkpoint's own settings are used.
        recorded = _spec_of(Path(settings["run"]).expanduser()).settings.get("model", {})
    stored = {k: v for k, v in recorded.items() if not str(v).startswith(("<", "${"))}
    model = (stored if stored.get("_target_") == target else {}) | {"_target_": target}
    require_known_classes(model, "Load it in Python.", asked={"_target_": target})
    return cast(NetworkFactory, build("network", model | {"_partial_": True}))


def _spec_of(run: Path) -> RunSpec:
    return RunSpec.load(run if run.is_dir() else run.parent)


def _read_options(settings: dict[str, Any]) -> dict[str, Any]:
    target = {"_target_": "gnn_pl.data.io.options.ReadOptions"}
    return vars(build("data", settings["data"] | target))


def _data_of(run: Path) -> tuple[Any, RunSpec]:
    """Build the run's data set, which must be a built-in class. Returns it and the run's spec."""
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
