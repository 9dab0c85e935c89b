"""A run's first stage: getting its structure from its folder, from a file, or by a search."""

from dataclasses import replace

from gnn_pl.analysis.screen import screen, without_extra_words
from gnn_pl.core.errors import InputError, require
from gnn_pl.core.files import write_json
from gnn_pl.core.structure import Structure
from gnn_pl.data.module import DataModule
from gnn_pl.formats.structure import rules_of_structure
from gnn_pl.lightning.find import find_structure, log_search
from gnn_pl.lightning.search_callbacks import SearchCheckpoint
from gnn_pl.lightning.tracking import log_structure
from gnn_pl.methods.base import method_of, method_of_structure
from gnn_pl.methods.catalog import needs_structure, split_factory
from gnn_pl.runs.folder import SEARCH_CHECKPOINT, STRUCTURE
from gnn_pl.runs.job import Job


def check_network_and_search(job: Job) -> None:
    """Raise if the job's network cannot be built on what its search would find."""
    assert job.network
    file, shuffles = job.settings["structure"], job.settings["shuffle_structure"]
    if (job.search or file or shuffles or job.max_inputs) and not needs_structure(job.network):
        raise InputError(
            "This model has fixed wiring, so search, structure and shuffle_structure do not apply. "
            "Leave them out, or choose a model that has a search, such as model=gnn."
        )
    network = split_factory(job.network)[0]
    needed, found = method_of(network).structure_kind, job.search and job.search.kind
    if file is not None or not needed or not found:
        return
    # A network's class may hand a structure on to one of its subclasses.
    handed_on = (issubclass(kind, network) for kind in method_of_structure(found).networks)
    if needed != found and not any(handed_on):
        raise InputError(
            f"This model needs a {needed} structure, and the search finds a {found}. Leave out "
            "search to get the model's own."
        )


def require_targets(data: DataModule) -> None:
    """Raise if the data is a table whose target column was not named."""
    require(bool(data.train.task.outputs), "data.target", None, "the column to predict")


def follow_rules_of_given_structure(job: Job) -> None:
    """If an old structure file does not fit the data, read the data by the rules of its time."""
    if (file := job.settings["structure"]) is None:
        return
    structure = Structure.load(file)
    try:
        data_for(job.data, structure)
    except InputError:
        if rules := rules_of_structure(file):
            job.data.follow_rules(rules)
            job.data.setup()


def known_structure(job: Job) -> Structure | None:
    """Give the structure of the resumed run or of the given file, or `None` if there is none."""
    if job.earlier and job.folder and (saved := job.folder.existing(STRUCTURE)):
        structure = Structure.load(saved)
        log_search(job.logger, structure)
        return structure
    if (file := job.settings["structure"]) is not None:
        structure = Structure.load(file)
        # A search that reads no targets may have run on a table that has none.
        structure.outputs = structure.outputs or job.data.train.task.outputs
        data_for(job.data, structure)
        return _shuffled_if_asked(job, structure)
    if job.search is None:
        raise InputError("No search is chosen. Set one, such as search=msbpso with model=gnn.")
    return None


def find(job: Job) -> Structure:
    """Screen the inputs, and run the search on those that are kept."""
    search, data, cache_dir = job.search, job.data, job.settings["cache_dir"]
    assert search
    if search.needs_targets or job.max_inputs:
        require_targets(data)
    if data.train.task.outputs:
        data = screen(data, job.max_inputs, search.screened_from)
    if not search.reads_extra_words:
        data = without_extra_words(data)
    callbacks = []
    if job.path and (cache_dir is None or getattr(search, "objective", None)):
        callbacks = [SearchCheckpoint(job.path / SEARCH_CHECKPOINT)]  # The cache keeps none.
    structure = find_structure(
        search,
        data.train.resampled() if search.needs_targets else data.train_and_unlabelled(),
        seed=job.settings["seed"],
        cache_dir=cache_dir,
        logger=job.logger,
        callbacks=callbacks,
        progress=job.progress,
    )
    screened_from = None if data.kept is None else data.width
    return _shuffled_if_asked(job, replace(structure, screened_from=screened_from))


def save(job: Job, structure: Structure) -> None:
    """Write the structure to the job's folder, if it has one, and send it to the logger."""
    if not job.path:
        return
    structure.save(job.path / STRUCTURE)
    if structure.parents:
        write_json(job.path / "groups.json", structure.groups())
    (job.path / SEARCH_CHECKPOINT).unlink(missing_ok=True)
    log_structure(job.logger, job.path / STRUCTURE)


def data_for(data: DataModule, structure: Structure | None) -> DataModule:
    """Give the data with only the inputs that the structure was found on, or raise."""
    if structure:
        if structure.screened_from == data.width:
            data = data.select_named_inputs(structure.inputs)
        structure.check_fits(data.train.inputs, data.train.task)
    return data


def _shuffled_if_asked(job: Job, structure: Structure) -> Structure:
    is_asked = job.settings["shuffle_structure"]
    return structure.shuffled(job.settings["seed"]) if is_asked else structure
