"""`wire`: pruning a model's layers in place, from some batches of its data."""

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
from gnn_pl.nn.naming import find_layers, layer_names
from gnn_pl.wiring import connections
from gnn_pl.wiring.copies import ModelCopies
from gnn_pl.wiring.forms import require_replaceable, set_states, update_configs
from gnn_pl.wiring.initialization import untrained_layers
from gnn_pl.wiring.layer_types import is_linear, matrix_of, mixes_units, widths
from gnn_pl.wiring.model_calls import call_model, split_by_length
from gnn_pl.wiring.narrowing import narrow
from gnn_pl.wiring.recording import ActivationRecorder, LayerUsage, trace_layer_usage
from gnn_pl.wiring.searches import scorer_for
from gnn_pl.wiring.snapshot import Snapshot
from gnn_pl.wiring.summary import WiringSummary, summarize
from gnn_pl.wiring.unit_groups import find_groups

Step = Callable[[Any], Any]
_DEFAULT_ROWS, _ROWS_PER_FEATURE, _MAX_BATCHES, _MAX_HELD_OUT = 8192, 5, 1000, 8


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
            tuple as `model(batch[0])`. Tokens outside an `attention_mask` are ignored.
            About an eighth of the batches that are read is held out for the summary.
        layers: Names, as in `named_modules()`, in which `*` stands for any text. By default, all
            layers that can be narrowed.
        density: The share of those layers' units or connections to keep.
        search: `units` keeps whole neurons, channels and attention heads, and leaves ordinary,
            narrower layers. The others replace each layer with a `SparseLinear`: `refit`, `fields`,
            `psa`, `snip`, `synflow`, `magnitude`, `random`, a `FieldSearch` or `PSA` with settings,
            or a callable as `WatchedLayer` describes. The default is `units` if no layers are
            named, and otherwise `refit` for trained layers and `fields` for untrained.
        step: Runs the model on one batch in place of the plain call. It returns the outputs, or
            the loss, which `snip` needs and `fields` uses. It must not call `backward`.
        rows: How many rows, tokens or image positions to record for each layer. By default 8,192,
            or five times the number of inputs of the widest layer if that is more.
        evenly: With `units`, give every layer the same density. By default one budget is spent
            where it prevents the most error.
        progress: Show a progress bar.

    Returns:
        The model's size, time and agreement with the dense model, before and after.

    Raises:
        InputError: If a name matches nothing, a layer cannot be pruned safely, or the batches are
            too few.

    >>> model = nn.Sequential(nn.Linear(8, 100), nn.ReLU(), nn.Linear(100, 2))
    >>> wire(model, torch.randn(20, 32, 8), density=0.2, progress=False).layers["0"]
    '20 of 100 outputs'
    """
    settings = WireSettings(layers, density, search, rows, evenly, progress)
    return settings.apply(model, batches, step, must_hold_out=True)


@dataclass
class WireSettings:
    """The validated arguments of `wire`. `Wire` holds them until it has a model and batches."""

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

    def select_layers(self, model: nn.Module) -> dict[str, Any]:
        """Return the layers to prune, by name. Raise for a model or layer that is not supported."""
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
            return find_layers(model, self.layers or ["*"], mixes_units, "Linear or a Conv2d")
        kind = 'Linear, unless search is "units"'
        layers = find_layers(model, self.layers, is_linear, kind)
        for name, layer in layers.items():
            require_replaceable(model, name, layer, for_sparse=True)
        return {
            name: layer
            for name, layer in layers.items()
            if connections.connection_budget(name, layer, self.density) < layer.weight.numel()
            or not isinstance(layer, SparseLinear)
        }

    @torch.inference_mode(False)
    def apply(
        self,
        model: nn.Module,
        batches: Iterable[Any],
        step: Step | None,
        *,
        must_hold_out: bool = False,
        holders: Iterable[Any] = (),
        context: Callable[[], Any] = ExitStack,
    ) -> WiringSummary:
        """Wire the model. Every rank must call this, and each gets the wiring of rank 0.

        Args:
            must_hold_out: Raise if there is only one batch, which leaves none for the summary.
            holders: Objects, such as callbacks, that may keep an average of the model.
            context: Makes the context in which the steps run. Its changes to the model are undone.
        """
        if isinstance(batches, Mapping):
            raise InputError("batches is one dictionary. Give a list or a loader of several.")
        layers, run = self.select_layers(model), step or partial(call_model, model)
        shown = self.progress and not ranks.rank()
        with (
            _without_side_effects(model) as seed,
            context(),
            progress_bar("Wiring", None, shown=shown, unit="batch", delay=1) as bar,
        ):
            recorder = ActivationRecorder(model, run, step is None, [], 0, seed, bar)
            held_out, usage = self._take_batches(recorder, layers, batches, must_hold_out)
            copies = ModelCopies(model, holders, usage, self.layers or ())
            layers = {name: layer for name, layer in layers.items() if layer not in copies.modules}
            recorder.step = partial(copies.run_step, run)
            dense = Snapshot(model)
            search, changed = self._prune(recorder, layers)
            states = {name: model.get_submodule(name).state_dict() for name in changed}
            summary = summarize(replace(recorder, batches=held_out), dense, changed, search)
        on_cpu = {name: {k: v.cpu() for k, v in state.items()} for name, state in states.items()}
        wired = ranks.run_on_rank_zero(lambda: on_cpu)
        copies.follow({model.get_submodule(name): state for name, state in wired.items()})
        set_states(model, wired)
        update_configs(model)
        followers = {copy for _, copy in copies.followers}
        for name in (name for name, module in model.named_modules() if module in followers):
            summary.layers[name] = "the same wiring as the module that it is a copy of"
        return summary

    def _take_batches(
        self, recorder: ActivationRecorder, layers: Any, loader: Iterable[Any], must_hold_out: bool
    ) -> tuple[list[Any], LayerUsage]:
        """Give the recorder its batches. Return the held-out ones, and the layers' usage."""
        batches = iter(loader)
        if not (first := _from_rank_zero(islice(batches, 1))):
            raise InputError("There is no batch to read. Check the loader, and any limit on it.")
        recorder.batches = first
        usage = trace_layer_usage(recorder)
        if not (counts := usage.rows):
            raise InputError("The step never called the model, or any of its linear layers.")
        called = [layer for layer in layers.values() if counts[layer]]
        widest = max((matrix_of(layer).shape[1] for layer in called), default=0)
        rows = self.rows or max(_DEFAULT_ROWS, _ROWS_PER_FEATURE * widest)
        # Count batches by a typical layer: a classifier's head sees only one row for each example.
        sizes = sorted(counts[layer] for layer in called) or [rows]
        size = next(size for size in sizes if 16 * size >= sizes[(len(sizes) - 1) // 2])
        # Even the head needs at least one row for each input that it keeps.
        min_batches = (self.density * widths(layer)[1] / counts[layer] for layer in called)
        needed = max(rows / size, *(() if self.rows else min_batches), 1)
        needed = min(math.ceil(needed), _MAX_BATCHES)
        n_held_out = min(math.ceil(needed / 8), _MAX_HELD_OUT)
        taken = first + _from_rank_zero(islice(batches, needed + n_held_out - 1))
        if must_hold_out and len(taken) < 2:
            raise InputError("wire needs at least two batches, so that it can hold one out.")
        if len(taken) < needed + n_held_out:
            n_held_out = min(math.ceil(len(taken) / 9), _MAX_HELD_OUT) * must_hold_out
        recorder.batches = taken[: len(taken) - n_held_out]
        recorder.max_rows = math.ceil(2 * rows / len(recorder.batches))
        held_out = taken[len(recorder.batches) :]
        if recorder.is_forward_only:
            pieces = (split_by_length(recorder.model, batch) for batch in recorder.batches)
            recorder.batches = [piece for split in pieces for piece in split]
        return held_out, usage

    def _prune(self, recorder: ActivationRecorder, layers: dict[str, Any]) -> tuple[str, list[str]]:
        """Prune the layers in place. Return the search's name and the changed layers' names."""
        model = recorder.model
        if self.search == "units":
            model.eval()
            groups = find_groups(recorder, layers, are_named=self.layers is not None)
            return "units", narrow(recorder, groups, self.density, self.evenly)
        untrained = untrained_layers(model, layers)
        searches = {n: self.search or ("fields" if n in untrained else "refit") for n in layers}
        if refitted := {n: layer for n, layer in layers.items() if searches[n] == "refit"}:
            model.eval()
            connections.refit_connections(recorder, refitted, self.density)
        if others := {name: layer for name, layer in layers.items() if name not in refitted}:
            scorer = scorer_for(self.search or "fields")
            connections.search_connections(recorder, others, self.density, scorer, untrained)
        if self.search is None or isinstance(self.search, str):
            return " and ".join(dict.fromkeys(searches.values())), list(layers)
        return getattr(self.search, "__name__", type(self.search).__name__), list(layers)


def _from_rank_zero(batches: Iterable[Any]) -> list[Any]:
    """Return rank 0's batches on every rank, so that a step's collective calls match."""
    local = list(batches)  # Reading a loader may involve the other processes too.
    return ranks.run_on_rank_zero(lambda: local)


@contextmanager
def _without_side_effects(model: nn.Module) -> Iterator[int]:
    """Run eagerly, and restore the model and the random state afterwards. Yield a shared seed."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with ExitStack() as undo, torch.random.fork_rng(devices):
        undo.callback(Snapshot(model).restore)
        undo.enter_context(torch.compiler.set_stance("force_eager"))
        undo.callback(torch.clear_autocast_cache)
        # The fused path of nn.TransformerEncoder calls none of its layers.
        undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        seed = int(torch.randint(2**62, ()))
        yield ranks.run_on_rank_zero(lambda: seed)
