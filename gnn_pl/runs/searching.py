"""A run's first stage: getting its structure from its folder, from a file, or by a search."""

from dataclasses import dataclass, replace
from pathlib import Path

from pytorch_lightning.loggers import Logger

from gnn_pl.analysis.screen import screen, without_extra_words
from gnn_pl.core.errors import InputError, require
from gnn_pl.core.files import write_json
from gnn_pl.core.structure import Structure
from gnn_pl.data.module import DataModule
from gnn_pl.lightning.find import find_structure, log_search
from gnn_pl.lightning.search_callbacks import SearchCheckpoint
from gnn_pl.lightning.tracking import log_structure
from gnn_pl.methods.catalog import NetworkFactory, class_attribute, needs_structure
from gnn_pl.methods.search import Search
from gnn_pl.runs.folder import STRUCTURE, RunFolder

_UNFINISHED = "search.ckpt"


@dataclass(kw_only=True)
class Wiring:
    """The settings are those of `Run`, whose `structure` is `file` here."""

    data: DataModule
    search: Search | None
    max_inputs: int | None
    file: Path | str | None
    shuffle: bool
    seed: int
    cache_dir: Path | str | None
    logger: Logger | None
    progress: bool

    def check_suits(self, network: NetworkFactory) -> None:
        asked = self.search or self.file or self.shuffle or self.max_inputs
        if asked and not needs_structure(network):
            raise InputError(
                "This model has fixed wiring, so search, structure and shuffle_structure do not "
                "apply. Leave them out, or use model=gnn or bsnn."
            )
        kinds = class_attribute(network, "structure_kind"), self.search and self.search.kind
        suited = kinds[0] == kinds[1] or kinds == ("group", "bundles")
        if self.file is None and all(kinds) and not suited:
            raise InputError(
                f"This model needs a {kinds[0]} structure, and the search finds a {kinds[1]}. "
                "search=psa goes with model=bsnn, interactions with additive, and the other "
                "searches with model=gnn."
            )

    def require_targets(self) -> None:
        require(bool(self.data.train.task.outputs), "data.target", None, "the column to predict")

    def known(self, resumed: RunFolder | None) -> Structure | None:
        """The structure, unless it takes a search."""
        if resumed and (saved := resumed.existing(STRUCTURE)):
            structure = Structure.load(saved)
            log_search(self.logger, structure)
            return structure
        if self.file is not None:
            structure = Structure.load(self.file)
            # PSA's tree does not depend on the targets, and may have been found without any.
            structure.outputs = structure.outputs or self.data.train.task.outputs
            self.data_for(structure)
            return self._controlled(structure)
        if self.search is None:
            raise InputError("No search is chosen. Set one, such as search=msbpso with model=gnn.")
        return None

    def find(self, folder: RunFolder | None) -> Structure:
        assert self.search
        if self.search.needs_targets or self.max_inputs:
            self.require_targets()
        data = self.data
        if data.train.task.outputs:
            data = screen(data, self.max_inputs, self.search.screened_from)
        if self.search.kind in ("group", "bundles"):
            data = without_extra_words(data)
        uncached = self.cache_dir is None or getattr(self.search, "objective", None)
        structure = find_structure(
            self.search,
            data.train.resampled() if self.search.needs_targets else data.train_and_unlabelled(),
            seed=self.seed,
            cache_dir=self.cache_dir,
            logger=self.logger,
            callbacks=[SearchCheckpoint(folder.path / _UNFINISHED)] if folder and uncached else [],
            progress=self.progress,
        )
        screened_from = None if data.kept is None else data.width
        return self._controlled(replace(structure, screened_from=screened_from))

    def save(self, structure: Structure, folder: RunFolder) -> None:
        structure.save(folder.path / STRUCTURE)
        if structure.parents:
            write_json(folder.path / "groups.json", structure.groups())
        (folder.path / _UNFINISHED).unlink(missing_ok=True)
        log_structure(self.logger, folder.path / STRUCTURE)

    def data_for(self, structure: Structure | None) -> DataModule:
        """The data with just the inputs that the structure is for."""
        data = self.data
        if structure:
            if structure.screened_from == data.width:
                data = data.select_named_inputs(structure.inputs)
            structure.check_fits(data.train.inputs, data.train.task)
        return data

    def _controlled(self, structure: Structure) -> Structure:
        return structure.shuffled(self.seed) if self.shuffle else structure
