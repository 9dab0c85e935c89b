"""The commands that use a finished run: predict, evaluate and export."""

from contextlib import chdir
from pathlib import Path
from typing import Any

from hydra.utils import get_class
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from gnn_pl.cli.launch import CONF
from gnn_pl.cli.settings import build, check_keys, plain
from gnn_pl.errors import InputError, require, require_extra
from gnn_pl.inference.model import TrainedModel, load_model
from gnn_pl.inference.predict import evaluate_data, evaluate_file, predict_file
from gnn_pl.report.folder import write_json
from gnn_pl.report.table import print_facts

_SPELLING = "gnn_pl.data.table.spelling.Spelling"


def predict(settings: dict[str, Any]) -> None:
    model = _model(settings, ("input", "output"), ("keep", "data"))
    source, output = settings["input"], settings["output"]
    rows = predict_file(model, source, output, settings["keep"], **_spelling(settings))
    print(f"{output} has {rows:,} rows of predictions.")


def evaluate(settings: dict[str, Any]) -> None:
    model = _model(settings, (), ("input", "output", "data"))
    if settings["input"] is None:
        data, started_in = _data_of(Path(settings["run"]).expanduser())
        with chdir(started_in if started_in.is_dir() else "."):  # Its paths may be relative.
            metrics = evaluate_data(model, data)
    else:
        metrics = evaluate_file(model, str(settings["input"]), **_spelling(settings))
    print_facts(metrics)
    if (output := settings["output"]) is not None:
        require(str(output).endswith(".json"), "output", output, "a .json file")
        write_json(Path(output).expanduser(), metrics)


def export(settings: dict[str, Any]) -> None:
    require_extra("onnx", "onnx")
    from gnn_pl.inference.export import export_onnx

    export_onnx(_model(settings, ("output",), ()), settings["output"])
    print(f"The graph is in {settings['output']}.")


def _model(
    settings: dict[str, Any], paths: tuple[str, ...], others: tuple[str, ...]
) -> TrainedModel:
    check_keys(settings, ("run", *paths, *others))
    for key in ("run", *paths):
        require(isinstance(settings[key], str | int), key, settings[key], "given, as a path")
        settings[key] = str(settings[key])
    return load_model(settings["run"])


def _spelling(settings: dict[str, Any]) -> dict[str, Any]:
    return vars(build("data", settings["data"] | {"_target_": _SPELLING}))


def _data_of(run: Path) -> tuple[Any, Path]:
    """The run's data set, which must be one of our own classes, and the run's working folder."""
    path = (run if run.is_dir() else run.parent) / ".hydra" / "config.yaml"
    cure = "Give a table of labelled rows as input=FILE."
    try:
        config = OmegaConf.load(path)
        settings = plain(config.data) | {"data_dir": config.data_dir}
        started_in = Path(OmegaConf.load(path.with_name("hydra.yaml")).hydra.runtime.cwd)
    except (OSError, OmegaConfBaseException, YAMLError) as error:
        raise InputError(
            f"{path} cannot be read, so the run's test rows are unknown. {cure}"
        ) from error
    target = settings.pop("_target_", None)
    if target not in [OmegaConf.load(ours)._target_ for ours in CONF.glob("data/*.yaml")]:
        raise InputError(f"The run's data is {target}, which gnn_pl will not import. {cure}")
    return get_class(target)(**settings), started_in
