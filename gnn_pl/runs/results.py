"""A run's last stage: computing its metrics, and writing them and the report."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_pl.analysis.baselines import score_baselines
from gnn_pl.analysis.effects import Effects
from gnn_pl.analysis.embeddings import Embed, load_embeddings
from gnn_pl.analysis.importance import Importance, rank_used_inputs
from gnn_pl.analysis.noise import noise_curves
from gnn_pl.analysis.units import correlations, describe_units, embedding_scores
from gnn_pl.core.errors import InputError
from gnn_pl.core.files import METRICS, write_json
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks.scoring import systematic_sample
from gnn_pl.data.images import ImageData
from gnn_pl.data.io.writing import write_table
from gnn_pl.data.module import DataModule
from gnn_pl.inference.batches import Batch
from gnn_pl.inference.labelled_predictions import LabelledPredictions, quintiles
from gnn_pl.inference.model import TrainedModel
from gnn_pl.inference.predictor import Predictor
from gnn_pl.inference.thresholds import rare_class_advice
from gnn_pl.lightning.tracking import log_pictures
from gnn_pl.methods.base import method_of
from gnn_pl.methods.catalog import count_connections, split_factory
from gnn_pl.nn.ensemble import members_of
from gnn_pl.nn.network import LayeredNetwork
from gnn_pl.report.page import Report
from gnn_pl.runs.error_bars import error_bars
from gnn_pl.runs.folder import IMPORTANCES, PAIRS, TESTED
from gnn_pl.runs.job import Job
from gnn_pl.runs.prediction_table import tested_table
from gnn_pl.runs.record import record_of
from gnn_pl.runs.searching import data_for
from gnn_pl.runs.training import Fitted

Metrics = dict[str, float]
_LOGGED = ("val/", "test/", "search/objective")  # The Trainer and the search log these.
_INTERVAL_LEVEL, _MAX_ADVICE, _MIN_ROWS_FOR_QUINTILES = 0.9, 5, 50
log = logging.getLogger(__name__)


def search_metrics(structure: Structure) -> Metrics:
    """Give a structure's size, and the objective and the time of the search that found it."""
    keys = [key for key in ("objective", "seconds") if key in structure.findings]
    found = {f"search/{key}": float(structure.findings[key]) for key in keys}
    return {"connections": structure.connections} | found


def report_search(job: Job, structure: Structure) -> Metrics:
    """Write the metrics and the report of a job that only searches, and return the metrics."""
    metrics, data = search_metrics(structure), data_for(job.data, structure)
    if job.settings["report"] and job.path:
        report = Report(f"A {structure.kind} structure for {job.data.title}", data, metrics)
        report.add_structure(structure)
        _publish(job, report, job.path)
    return _finish(job, metrics)


def report_training(
    job: Job, fitted: Fitted, model: TrainedModel, scores: Metrics, embed: Embed | None
) -> Metrics:
    """Add the other metrics to the test `scores`, write them and the report, and return them."""
    network = fitted.module.network.cpu().eval()
    metrics = scores | _describe_units(job, network, fitted.data, embed)
    metrics |= search_metrics(fitted.structure) if fitted.structure else {}
    metrics["connections"] = count_connections(network)
    metrics["train/seconds"] = fitted.epochs.seconds
    if mender := fitted.data.preprocessor.mender:
        metrics |= {"mender/size": mender.size, "mender/seconds": fitted.mender_seconds}
    if isinstance(fitted.data, ImageData) and fitted.data.train_noise:
        metrics["train/gaussian_noise"] = float(fitted.data.train_noise)
    assert model.held_out and fitted.val
    advice = rare_class_advice(model.task, model.held_out, fitted.val)[:_MAX_ADVICE]
    for sentence in advice:
        log.warning(sentence)
    if job.settings["report"]:
        tested, coverage = _predict_test_rows(model, fitted.data)
        scores, baselines = score_baselines(job.data) if job.data.has_baselines else ({}, {})
        metrics |= coverage | scores | error_bars(model.task, fitted.data.test, tested, baselines)
        if job.path:
            _write_report(job, fitted, tested, metrics, advice, job.path)
    return _finish(job, metrics)


def word_embeddings(job: Job) -> Embed | None:
    """Load the embeddings that score the top units' words, if the config asks for that score."""
    if not job.settings["interpret"]["score"]:
        return None
    kind = split_factory(job.network)[0] if job.network else None
    has_units = isinstance(kind, type) and issubclass(kind, LayeredNetwork)
    if job.data.train.inputs.kind != "words" or not has_units:
        raise InputError("The embedding score needs text, and model=bsnn, mlp or pruned_mlp.")
    return load_embeddings(str(job.settings["interpret"]["embeddings"]))


def _describe_units(job: Job, network: Any, data: DataModule, embed: Embed | None) -> Metrics:
    if not isinstance(network := members_of(network)[0], LayeredNetwork):
        return {}
    names = data.train.inputs.names
    units = describe_units(correlations(network.top_units, data.val_dataloader()), names)
    silent = {"units/silent": sum(not inputs for inputs in units) / len(units)}
    if job.path:
        write_json(job.path / "units.json", units)
    return silent | (embedding_scores(units, names, embed) if embed else {})


def _write_report(
    job: Job,
    fitted: Fitted,
    tested: LabelledPredictions,
    metrics: Metrics,
    advice: list[str],
    folder: Path,
) -> None:
    network, data = fitted.module.network, fitted.data
    kind = type(members_of(network)[0]).__name__
    kind = f"{kind} (the mean of {len(fitted.members)})" if fitted.members else kind
    report = Report(f"{kind} on {job.data.title}", data, metrics)
    report.advice = advice
    report.record = record_of(job.spec, data, network)
    weights = data.test.weights
    rows = slice(None) if weights is None else systematic_sample(weights, len(weights))
    drawn, noise = (tested[0][rows], tested[1][rows]), noise_curves(network, data)
    report.add_training(fitted.module.task, drawn, fitted.epochs.history)
    unmended = noise_curves(network, data.with_mender(None)) if data.preprocessor.mender else {}
    report.add_robustness(noise, unmended)
    if fitted.structure:
        report.add_structure(fitted.structure)
    report.pictures += method_of(network).draw_network(members_of(network)[0], data)
    members = [(member.module.network, member.data) for member in fitted.members]
    importance, method = rank_used_inputs(network, data, members)
    write_table(folder / IMPORTANCES, [_importance_table(importance)])
    if data.train.inputs.kind == "pixels" and data.train.task.has_classes:
        report.add_examples(fitted.module.task, tested.outputs)
    else:
        report.importance, report.importance_method = importance, method
    if data.train.inputs.columns:
        report.add_effects(effects := Effects(network, data, importance))
        if pairs := [
            {"first": first.name, "second": second.name, "strength": float(added.std())}
            for first, second, _, added in effects.pairs
        ]:
            write_table(folder / PAIRS, [pa.Table.from_pylist(pairs)])
    if data.has_baselines:
        write_table(folder / TESTED, [tested_table(fitted.module.task, data, tested[0])])
    _publish(job, report, folder)


def _publish(job: Job, report: Report, folder: Path) -> None:
    report.write(folder / "report.html")
    shared = (picture for picture in report.pictures if not picture.shows_rows)
    log_pictures(job.logger, {picture.title: picture.png for picture in shared})


def _finish(job: Job, metrics: Metrics) -> Metrics:
    if job.logger:
        job.logger.log_metrics({k: v for k, v in metrics.items() if not k.startswith(_LOGGED)})
        job.logger.save()
    if job.path:
        write_json(job.path / METRICS, metrics)
    return metrics


def _predict_test_rows(
    model: TrainedModel, data: DataModule
) -> tuple[LabelledPredictions, Metrics]:
    """Predict for the test rows, and measure the coverage of their intervals."""
    try:
        predictor = Predictor(model, interval=_INTERVAL_LEVEL)
    except InputError:  # There are too few validation rows, or the task has no intervals.
        predictor = Predictor(model)
    tested = predictor.predict_labelled(
        Batch(*b) for b in data.evaluation("test")[""].with_weights()
    )
    found = {
        k: v for k, v in predictor.scores(tested).items() if k in ("coverage", "width", "set_size")
    }
    if "width" in found and len(tested.y) >= _MIN_ROWS_FOR_QUINTILES:
        for number, rows in enumerate(quintiles(tested.outputs[:, 0].numpy()), 1):
            found[f"fifth_{number}/coverage"] = predictor.scores(tested.take(rows))["coverage"]
    return tested, {f"interval/test/{name}": value for name, value in found.items()}


def _importance_table(importance: dict[str, Importance]) -> pa.Table:
    values, margins = (
        np.array([getattr(each, key) for each in importance.values()], "f4")
        for key in ("value", "margin")
    )
    ends = {"low": values - margins, "high": values + margins}
    return pa.table(
        {"input": list(importance), "importance": values}
        | {name: pa.array(own, from_pandas=True) for name, own in ends.items()}
        | {"shuffled_with": [" | ".join(each.twins) for each in importance.values()]}
    )
