"""Data, screen, search, training, test, report: the one place that knows the order."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError
from gnn_pl.core.structure import Structure
from gnn_pl.formats.rules import Rules
from gnn_pl.formats.structure import rules_of_structure
from gnn_pl.inference.model import TrainedModel
from gnn_pl.lightning.epochs import LAST
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.methods.catalog import needs_structure
from gnn_pl.runs.folder import STRUCTURE, RunFolder
from gnn_pl.runs.results import Metrics, Results
from gnn_pl.runs.searching import Wiring
from gnn_pl.runs.spec import RunSpec
from gnn_pl.runs.training import Fitted, Training

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Stages:
    """One go at a run, whose settings are all decided.

    Args:
        earlier: What the folder holds of this run, if it is to be resumed.
        logs_settings: Whether the logger has yet to be told them.
    """

    spec: RunSpec
    wiring: Wiring
    results: Results
    folder: RunFolder | None
    resume: bool
    earlier: RunSpec | None
    logs_settings: bool

    def finished(self, only: tuple[str, ...] | None = None) -> Metrics | None:
        """The results of the `earlier` run. Other settings, of these `only`, are refused."""
        if not (self.earlier and self.folder):
            return None
        self._read(only)
        if only or self.earlier.command == self.spec.command:
            return self.folder.metrics()
        if self.spec.command == "search" and (saved := self.folder.existing(STRUCTURE)):
            # A training got past its search, and its files stay as they are.
            silent = replace(self.results, folder=None, logger=None)
            return silent.of_search(Structure.load(saved), self.wiring.data)
        return None

    def search(self) -> Metrics:
        with ExitStack() as held:
            self._claim(held)
            if metrics := self._already_finished():
                return metrics
            structure = self._start(wired=True)
            assert structure
            if self.folder:
                self.folder.make_room_for_results()
            return self.results.of_search(structure, self.wiring.data_for(structure))

    def fit(self, training: Training) -> TrainedModel:
        with self._joined(training):
            fitted = self._fit(training)
            first = fitted.module.trainer.is_global_zero
            return training.finish(fitted, self.results.folder if first else None)

    def train(self, training: Training, embeddings: str | None) -> Metrics:
        with self._joined(training) as leave_ranks:
            if metrics := ranks.run_on_rank_zero(self._already_finished):
                return metrics if ranks.rank() == 0 else {}
            self.wiring.data.setup()
            embed = self.results.embeddings(training.network, embeddings) if embeddings else None
            fitted = self._fit(training)
            leave_ranks.close()
            if not fitted.module.trainer.is_global_zero:
                return {}
            model = training.finish(fitted, self.results.folder)
            scores = training.test(fitted, model)
            if self.folder:
                self.folder.make_room_for_results()
            if self.folder and fitted.structure and not needs_structure(training.network):
                self.wiring.save(fitted.structure, self.folder)  # Pruning has made one.
            return replace(self.results, spec=self.spec).of_training(fitted, model, scores, embed)

    @contextmanager
    def _joined(self, training: Training) -> Iterator[ExitStack]:
        """With the other processes met, and the folder in the hands of the first."""
        self.wiring.check_suits(training.network)
        with quiet_lightning(), ExitStack() as held, ExitStack() as together:
            if training.trainers.distributed:
                together.enter_context(ranks.process_group(training.trainers.gpu))
            revision = ranks.run_on_rank_zero(lambda: self._claim(held))
            self.wiring.data.follow_rules(Rules.of_revision(revision))
            yield together

    def _claim(self, held: ExitStack) -> int:
        if self.folder:
            held.enter_context(self.folder.claimed(self.spec, self.resume))
        self._follow_revision()
        return self.spec.revision

    def _follow_revision(self) -> None:
        rows = self.earlier.rows if self.earlier else None
        self.wiring.data.follow_rules(self.spec.rules, rows)

    def _already_finished(self) -> Metrics | None:
        # Release 0.1 recorded no command for a run from Python, so its results may be a search's.
        if (metrics := self.finished()) and self.earlier and self.earlier.settings:
            log.info("This run had already finished.")
            return metrics
        return None

    def _read(self, only: tuple[str, ...] | None = None) -> None:
        """Set up the data, and refuse to resume a run that differs in it or in a setting."""
        data = self.wiring.data
        if self.spec.rows is None:
            self._follow_revision()
            data.setup()
            if self.wiring.file is not None:
                structure = Structure.load(self.wiring.file)
                try:
                    self.wiring.data_for(structure)
                except InputError:
                    if rules := rules_of_structure(self.wiring.file):
                        data.follow_rules(rules)
                        data.setup()
            self.spec = replace(self.spec, rows=data.fingerprint(), revision=data.rules.revision)
        if self.earlier and self.folder:
            owner = f"The run in {self.folder.path}"
            cure = "To resume it, put that back. To start another run, leave out resume."
            self.spec.require_same(self.earlier, owner, cure, only)
            if not self.earlier.settings and self.wiring.file is None:
                seed, saved = self.wiring.seed, self.folder.existing(STRUCTURE)
                found = Structure.load(saved).settings.get("seed", seed) if saved else seed
                if found != seed:
                    raise InputError(f"{owner} has seed={found}, not {seed}. {cure}")

    def _fit(self, training: Training) -> Fitted:
        self._read()
        self.wiring.require_targets()
        training.check(self.wiring.data)
        if training.trainers.distributed:
            for rank, theirs in enumerate(ranks.all_gather(self.spec)):
                self.spec.require_same(theirs, f"Rank {rank}", "Give all ranks the same.")
        wired = needs_structure(training.network)
        structure, folder = ranks.run_on_rank_zero(lambda: (self._start(wired), self.folder))
        last = ranks.run_on_rank_zero(lambda: folder.existing(LAST) if folder else None)
        data = self.wiring.data_for(structure)
        return training.fit(data, structure, folder.path if folder else None, last)

    def _start(self, wired: bool) -> Structure | None:
        """Take over the folder, and get the structure if the network is `wired` by one."""
        self._read()
        # First, since a run whose structure is refused must leave an earlier run in place.
        structure = self.wiring.known(self.folder if self.earlier else None) if wired else None
        if self.folder:
            self.folder.start(self.spec, self.earlier)
        if self.logs_settings and (logger := self.results.logger):
            logger.log_hyperparams(self.spec.settings | {"choices": self.spec.choices})
        if wired and not structure:
            structure = self.wiring.find(self.folder)
        if self.folder and structure:
            self.wiring.save(structure, self.folder)
        return structure
