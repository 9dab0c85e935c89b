"""A run's last stage: measuring what it made, and writing that down."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pytorch_lightning.loggers import Logger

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
from gnn_pl.methods.catalog import NetworkFactory, class_attribute, count_connections
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.report.page import Report
from gnn_pl.runs.error_bars import error_bars
from gnn_pl.runs.folder import IMPORTANCES, PAIRS, TESTED
from gnn_pl.runs.prediction_table import tested_table
from gnn_pl.runs.record import record_of
from gnn_pl.runs.spec import RunSpec
from gnn_pl.runs.training import Fitted

Metrics = dict[str, float]
_LOGGED = ("val/", "test/", "search/objective")  # These are logged where they arise.
_LEVEL, _MOST_ADVICE, _FEWEST_FOR_FIFTHS = 0.9, 5, 50
log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Results:
    """
    Args:
        data: With all of its inputs, which the baselines get.
    """

    data: DataModule
    folder: Path | None
    logger: Logger | None
    report: bool
    spec: RunSpec = field(default_factory=RunSpec)

    def of_search(self, structure: Structure, screened: DataModule) -> Metrics:
        metrics = {"connections": structure.connections} | _search_metrics(structure)
        if self.report and self.folder:
            report = Report(
                f"A {structure.kind} structure for {self.data.title}", screened, metrics
            )
            report.add_structure(structure)
            self._publish(report, self.folder)
        return self._finish(metrics)

    def of_training(
        self, fitted: Fitted, model: TrainedModel, scores: Metrics, embed: Embed | None
    ) -> Metrics:
        network = fitted.module.network.cpu().eval()
        metrics = scores | self._describe_units(network, fitted.data, embed)
        metrics |= {"connections": count_connections(network)} | _search_metrics(fitted.structure)
        metrics["train/seconds"] = fitted.epochs.seconds
        if mender := fitted.data.preprocessor.mender:
            metrics |= {"mender/size": mender.size, "mender/seconds": fitted.mender_seconds}
        if isinstance(fitted.data, ImageData) and fitted.data.train_noise:
            metrics["train/gaussian_noise"] = float(fitted.data.train_noise)
        assert model.held_out and fitted.val
        advice = rare_class_advice(model.task, model.held_out, fitted.val)[:_MOST_ADVICE]
        for sentence in advice:
            log.warning(sentence)
        if self.report:
            tested, coverage = _tested(model, fitted.data)
            scores, baselines = score_baselines(self.data) if self.data.has_baselines else ({}, {})
            metrics |= (
                coverage | scores | error_bars(model.task, fitted.data.test, tested, baselines)
            )
            if self.folder:
                self._explain(fitted, tested, metrics, advice, self.folder)
        return self._finish(metrics)

    def embeddings(self, network: NetworkFactory, source: str) -> Embed:
        if self.data.train.inputs.kind != "words" or not class_attribute(network, "top_units"):
            raise InputError("The embedding score needs text, and model=bsnn, mlp or pruned_mlp.")
        return load_embeddings(source)

    def _describe_units(self, network: Any, data: DataModule, embed: Embed | None) -> Metrics:
        network = network.networks[0] if isinstance(network, Ensemble) else network
        if not hasattr(network, "top_units"):
            return {}
        names = data.train.inputs.names
        units = describe_units(correlations(network.top_units, data.val_dataloader()), names)
        silent = {"units/silent": sum(not inputs for inputs in units) / len(units)}
        if self.folder:
            write_json(self.folder / "units.json", units)
        return silent | (embedding_scores(units, names, embed) if embed else {})

    def _explain(
        self,
        fitted: Fitted,
        tested: LabelledPredictions,
        metrics: Metrics,
        advice: list[str],
        folder: Path,
    ) -> None:
        network, data = fitted.module.network, fitted.data
        kind = type(fitted.members[0].module.network if fitted.members else network).__name__
        kind = f"{kind} (the mean of {len(fitted.members)})" if fitted.members else kind
        report = Report(f"{kind} on {self.data.title}", data, metrics)
        report.advice = advice
        report.record = record_of(self.spec, data, network)
        weights = data.test.weights
        rows = slice(None) if weights is None else systematic_sample(weights, len(weights))
        drawn, noise = (tested[0][rows], tested[1][rows]), noise_curves(network, data)
        report.add_training(fitted.module.task, drawn, fitted.epochs.history)
        unmended = noise_curves(network, data.with_mender(None)) if data.preprocessor.mender else {}
        report.add_robustness(noise, unmended)
        if fitted.structure:
            report.add_structure(fitted.structure)
        report.add_filters(network)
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
        self._publish(report, folder)

    def _publish(self, report: Report, folder: Path) -> None:
        report.write(folder / "report.html")
        shared = (picture for picture in report.pictures if not picture.shows_rows)
        log_pictures(self.logger, {picture.title: picture.png for picture in shared})

    def _finish(self, metrics: Metrics) -> Metrics:
        if self.logger:
            self.logger.log_metrics({k: v for k, v in metrics.items() if not k.startswith(_LOGGED)})
            self.logger.save()
        if self.folder:
            write_json(self.folder / METRICS, metrics)
        return metrics


def _search_metrics(structure: Structure | None) -> Metrics:
    findings = structure.findings if structure else {}
    return {f"search/{k}": float(findings[k]) for k in ("objective", "seconds") if k in findings}


def _tested(model: TrainedModel, data: DataModule) -> tuple[LabelledPredictions, Metrics]:
    """Predict for the test rows, and measure how often intervals hold their truths."""
    try:
        decisions = Predictor(model, interval=_LEVEL)
    except InputError:  # There are too few validation rows, or the task has no intervals.
        decisions = Predictor(model)
    tested = decisions.predict_labelled(
        Batch(*b) for b in data.evaluation("test")[""].with_weights()
    )
    found = {
        k: v for k, v in decisions.scores(tested).items() if k in ("coverage", "width", "set_size")
    }
    if "width" in found and len(tested.y) >= _FEWEST_FOR_FIFTHS:
        for number, rows in enumerate(quintiles(tested.outputs[:, 0].numpy()), 1):
            found[f"fifth_{number}/coverage"] = decisions.scores(tested.take(rows))["coverage"]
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
