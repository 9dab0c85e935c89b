"""`wire`: thinning a model's layers in place, from some batches of its data."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import nn
from torch.backends import mha

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError, require, require_count, require_flag, require_number
from gnn_pl.core.progress import progress_bar
from gnn_pl.nn.layers import SparseLinear
from gnn_pl.nn.naming import layer_names, named
from gnn_pl.wiring import connections, layer_types
from gnn_pl.wiring.copies import FOLLOWS, is_teacher, pairs_of_copies
from gnn_pl.wiring.forms import State, is_wired, set_states, update_configs
from gnn_pl.wiring.initialization import fresh_layers
from gnn_pl.wiring.layer_usage import LayerUse, layer_use
from gnn_pl.wiring.model_calls import call_model, without_padding
from gnn_pl.wiring.narrowing import narrow
from gnn_pl.wiring.recording import Watcher
from gnn_pl.wiring.searches.scorers import scorer_for
from gnn_pl.wiring.snapshot import Snapshot
from gnn_pl.wiring.summary import WiringSummary, summarize
from gnn_pl.wiring.unit_groups import find_groups

Step = Callable[[Any], Any]
_USUAL_ROWS, _ROWS_PER_FEATURE, _MOST_BATCHES, _MOST_HELD_OUT = 8192, 5, 1000, 8


def wire(
    model: nn.Module,
    batches: Iterable[Any],
    layers: Sequence[str] | str | None = None,
    density: float = 0.1,
    search: Any = None,
    *,
    step: Step | None = None,
    rows: int | None = None,
    evenly: bool = False,
    progress: bool = True,
) -> WiringSummary:
    """Make a model smaller and faster, in place, from what its layers do on some batches.

    No labels are needed, and no copy of the model is made. If anything fails, the model is left as
    it was. Make the optimiser afterwards, or before its first step.

    Args:
        model: Any `nn.Module`.
        batches: A loader or any other iterable. A dictionary is passed as `model(**batch)`, and a
            tuple as `model(batch[0])`. Tokens outside an `attention_mask` count for nothing.
            About an eighth of the batches that are read is held out for the summary.
        layers: Names, as in `named_modules()`, in which `*` stands for any text. By default, all
            layers that can be narrowed.
        density: The share of those layers' units or connections to keep.
        search: `units` keeps whole neurons, channels and attention heads, and leaves ordinary,
            narrower layers. The others leave a `SparseLinear` in place of each layer: `refit`,
            `fields`, `psa`, `snip`, `synflow`, `magnitude`, `random`, a `FieldSearch` or `PSA`
            with settings, or a callable as `WatchedLayer` describes. The default is `units` if no
            layers are named, and otherwise `refit` for trained layers and `fields` for fresh ones.
        step: Runs the model on one batch in place of the plain call. It returns the outputs, or
            the loss, which `snip` needs and `fields` uses. It must not call `backward`.
        rows: How many rows, tokens or image positions each layer is watched for. By default 8,192,
            or five times the number of inputs of the widest layer if that is more.
        evenly: With `units`, give every layer the same density. By default one budget is spent
            where it prevents the most error.
        progress: Show a progress bar.

    Returns:
        The model's size, time and agreement with the dense model, before and after.

    Raises:
        InputError: If a name matches nothing, a layer cannot be thinned safely, or the batches are
            too few.

    >>> model = nn.Sequential(nn.Linear(8, 100), nn.ReLU(), nn.Linear(100, 2))
    >>> wire(model, torch.randn(20, 32, 8), density=0.2, progress=False).layers["0"]
    '20 of 100 outputs'
    """
    request = Request(layers, density, search, rows, evenly, progress)
    return request.apply(model, batches, step, must_hold_out=True)


@dataclass
class Request:
    """The settings of `wire`, checked. `Wire` holds one until it has a model and batches."""

    layers: Any
    density: float
    search: Any
    rows: int | None
    evenly: bool
    progress: bool

    def __post_init__(self) -> None:
        self.layers = None if self.layers is None else layer_names(self.layers)
        require_number("density", self.density, most=1)
        require(self.density > 0, "density", self.density, "above 0")
        require_flag("evenly", self.evenly)
        if self.rows is not None:
            require_count("rows", self.rows, least=2)
        if self.search is None and self.layers is None:
            self.search = "units"
        if self.search not in (None, "units", "refit"):
            scorer_for(self.search)
        rule = 'a list of names, unless search is "units"'
        require(self.layers is not None or self.search == "units", "layers", self.layers, rule)

    def chosen(self, model: nn.Module) -> dict[str, Any]:
        """Find the layers to thin, and refuse those that are known to be unsuited."""
        if any(hasattr(part, "peft_config") for part in model.modules()):
            raise InputError(
                "This model has a peft adapter, whose file would not hold the new wiring. Merge "
                "the adapter first, or wire the model before adding one."
            )
        if any(map(nn.parameter.is_lazy, model.parameters())) and self.search == "units":
            raise InputError("This model has a lazy layer. Run it on one batch before narrowing.")
        if any(type(w) is nn.Parameter and w.is_inference() for w in model.parameters()):
            raise InputError("This model was made under torch.inference_mode. Make it outside.")
        if self.search == "units":
            return named(model, self.layers or ["*"], layer_types.mixes_units, "Linear or a Conv2d")
        kind = 'Linear, unless search is "units"'
        layers = named(model, self.layers, layer_types.is_linear, kind)
        for name, layer in layers.items():
            layer_types.require_plain(model, name, layer, for_sparse=True)
        return {
            name: layer
            for name, layer in layers.items()
            if connections.budget(name, layer, self.density) < layer.weight.numel()
            or not isinstance(layer, SparseLinear)
        }

    def apply(
        self,
        model: nn.Module,
        batches: Iterable[Any],
        step: Step | None,
        *,
        must_hold_out: bool = False,
        holders: Iterable[Any] = (),
        setting: Callable[[], Any] = ExitStack,
    ) -> WiringSummary:
        """Wire the model. Of several processes, all must call this, and get the first one's wiring.

        Args:
            must_hold_out: Refuse a single batch, which leaves none for the summary.
            holders: Objects, such as callbacks, that may keep an average of the model.
            setting: Makes the context in which the steps run. Its changes to the model are undone.
        """
        if isinstance(batches, Mapping):
            raise InputError("batches is one dictionary. Give a list or a loader of several.")
        with torch.inference_mode(False):
            layers, original = self.chosen(model), Snapshot(model)
            try:
                with _isolated() as seed, setting(), _progress(self.progress) as bar:
                    run = step or partial(call_model, model)
                    watcher = Watcher(model, run, step is None, [], 0, seed, bar)
                    held_out, use = self._take_batches(watcher, layers, batches, must_hold_out)
                    pairs = list(pairs_of_copies(model, holders, use.learning))
                    spared = {layer for _, copy in pairs for layer in copy.modules()}
                    layers = {name: layer for name, layer in layers.items() if layer not in spared}
                    copies = [
                        (source, copy)
                        for source, copy in pairs
                        if not is_teacher(model, copy, use.only_read, self.layers or ())
                    ]
                    inner = [pair for pair in copies if pair[1] in set(model.modules())]
                    watcher.step = partial(_with_copies_in_step, run, inner)
                    before = Snapshot(model)
                    search, changed = self._search(watcher, layers)
                    states = {name: model.get_submodule(name).state_dict() for name in changed}
                    summary = summarize(replace(watcher, batches=held_out), before, changed, search)
            finally:
                original.restore()
            _adopt(model, ranks.run_on_rank_zero(lambda: _on_cpu(states)), copies)
        followers = {copy for _, copy in copies}
        for name in (name for name, part in model.named_modules() if part in followers):
            summary.layers[name] = "the same wiring as the part that it is a copy of"
        return summary

    def _take_batches(
        self, watcher: Watcher, layers: dict[str, Any], loader: Iterable[Any], must_hold_out: bool
    ) -> tuple[list[Any], LayerUse]:
        """Fill the watcher. Return the held-out batches, and how the first one used the layers."""
        batches = iter(loader)
        if not (first := _from_first_rank(islice(batches, 1))):
            raise InputError("There is no batch to watch. Check the loader, and any limit on it.")
        watcher.batches = first
        use = layer_use(watcher)
        if not (counts := use.rows):
            raise InputError("The step never called the model, or any of its linear layers.")
        watched = [layer for layer in layers.values() if counts[layer]]
        widest = max((layer_types.matrix_of(layer).shape[1] for layer in watched), default=0)
        rows = self.rows or max(_USUAL_ROWS, _ROWS_PER_FEATURE * widest)
        # A classifier's last layers see one row for a whole text or image, and are left out here.
        sizes = sorted(counts[layer] for layer in watched) or [rows]
        size = next(size for size in sizes if 16 * size >= sizes[(len(sizes) - 1) // 2])
        # They need at least one row for each input that they keep.
        least = (self.density * layer_types.widths(layer)[1] / counts[layer] for layer in watched)
        needed = max(rows / size, *(() if self.rows else least), 1)
        needed = min(math.ceil(needed), _MOST_BATCHES)
        spare = min(math.ceil(needed / 8), _MOST_HELD_OUT)
        taken = first + _from_first_rank(islice(batches, needed + spare - 1))
        if must_hold_out and len(taken) < 2:
            raise InputError("wire needs at least two batches, so that it can hold one out.")
        if len(taken) < needed + spare:
            spare = min(math.ceil(len(taken) / 9), _MOST_HELD_OUT) * must_hold_out
        watcher.batches = taken[: len(taken) - spare]
        watcher.most_rows = math.ceil(2 * rows / len(watcher.batches))
        held_out = taken[len(watcher.batches) :]
        if watcher.is_plain_call:
            pieces = (without_padding(watcher.model, batch) for batch in watcher.batches)
            watcher.batches = [piece for own in pieces for piece in own]
        return held_out, use

    def _search(self, watcher: Watcher, layers: dict[str, Any]) -> tuple[str, list[str]]:
        """Thin the layers in place. Return the search's name, and the layers that changed."""
        model = watcher.model
        if self.search == "units":
            model.eval()
            groups = find_groups(watcher, layers, are_named=self.layers is not None)
            return "units", narrow(watcher, groups, self.density, self.evenly)
        fresh = fresh_layers(model, layers)
        searches = {
            name: self.search or ("fields" if name in fresh else "refit") for name in layers
        }
        if refitted := {n: layer for n, layer in layers.items() if searches[n] == "refit"}:
            model.eval()
            connections.refit_connections(watcher, refitted, self.density)
        if others := {name: layer for name, layer in layers.items() if name not in refitted}:
            scorer = scorer_for(self.search or "fields")
            connections.search_connections(watcher, others, self.density, scorer, fresh)
        names = [
            getattr(s, "__name__", s if isinstance(s, str) else type(s).__name__)
            for s in searches.values()
        ]
        return " and ".join(dict.fromkeys(names)), list(layers)


def _from_first_rank(batches: Iterable[Any]) -> list[Any]:
    """All processes watch the same batches, so that a step may wait for the others."""
    own = list(batches)  # Reading a loader may involve the other processes too.
    return ranks.run_on_rank_zero(lambda: own)


def _with_copies_in_step(step: Step, copies: list[tuple[nn.Module, nn.Module]], batch: Any) -> Any:
    """A step may update an average of the weights, which must then have their present form."""
    for source, copy in copies:
        layers = {name: layer for name, layer in source.named_modules() if is_wired(layer)}
        set_states(copy, {name: layer.state_dict() for name, layer in layers.items()})
    return step(batch)


def _adopt(
    model: nn.Module, states: dict[str, State], copies: list[tuple[nn.Module, nn.Module]]
) -> None:
    """Give the layers, and their copies, the wired states."""
    by_layer = {model.get_submodule(name): state for name, state in states.items()}
    for source, copy in copies:
        own = {name: by_layer[layer] for name, layer in source.named_modules() if layer in by_layer}
        set_states(copy, own)
        for layer in copy.modules():
            vars(layer)[FOLLOWS] = True
    set_states(model, states)
    update_configs(model)


def _on_cpu(states: dict[str, Any]) -> dict[str, State]:
    return {name: {k: v.cpu() for k, v in state.items()} for name, state in states.items()}


@contextmanager
def _isolated() -> Iterator[int]:
    """Run eagerly, with no cached weights, and leave torch's random numbers as they were."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with ExitStack() as undo, torch.random.fork_rng(devices):
        undo.enter_context(torch.compiler.set_stance("force_eager"))
        undo.callback(torch.clear_autocast_cache)
        # The fused path of nn.TransformerEncoder calls none of its layers.
        undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        seed = int(torch.randint(2**62, ()))
        yield ranks.run_on_rank_zero(lambda: seed)


def _progress(shown: bool) -> Any:
    return progress_bar("Wiring", None, shown=shown and not ranks.rank(), unit="batch", delay=1)
