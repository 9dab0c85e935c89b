"""The wiring that a search finds and a network is built on, and its file format."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from gnn_pl.core.errors import InputError, require_format
from gnn_pl.core.files import atomic_write
from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.registry import import_from_each_method
from gnn_pl.formats.structure import STRUCTURE_VERSION, migrate_structure

if TYPE_CHECKING:  # A structure can be read without torch.
    from gnn_pl.core.tasks import Task


_SUBCLASSES: dict[str, type["Structure"]] = {}


@dataclass(eq=False)
class Structure:
    """Which units connect to which, and how that was found.

    Args:
        kind: `group` or `bundles` for a group network, `tree` for a BSNN, `terms` for an
            additive network, `layers` for a pruned MLP.
        blocks: Boolean `(targets, sources)` matrices by name. Layers are in order.
        inputs: The inputs' names.
        outputs: The outputs' names.
        parents: For a tree, each level's parents in the level above.
        settings: The search's settings, as plain values.
        findings: What the search measured, such as `relevance` and the objective's `history`.
        screened_from: How many inputs the data had, if a screen kept only these.
        neurons: For bundles, how many a bundle of each layer has.

    >>> structure = Structure.from_mask([[1, 1, 0], [0, 1, 1]], in_features=2)
    >>> structure.save("structure.npz")
    >>> Structure.load("structure.npz").connections
    4
    """

    kind: str
    blocks: dict[str, sparse.csr_array]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parents: list[np.ndarray] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    findings: dict[str, np.ndarray] = field(default_factory=dict)
    screened_from: int | None = None
    neurons: tuple[int, ...] = ()

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            _SUBCLASSES[kind] = cls

    def __new__(cls, kind: str = "", *_: Any, **__: Any) -> "Structure":
        # A method's folder may define a subclass for its kind, as `Path` has one for each system.
        if cls is Structure and kind not in _SUBCLASSES:
            list(import_from_each_method("structure"))
        return super().__new__(_SUBCLASSES.get(kind, cls) if cls is Structure else cls)

    @classmethod
    def from_mask(cls, mask: Any, in_features: int) -> "Structure":
        """Build a group network's structure, with numbered inputs and outputs.

        Args:
            mask: `(neurons + outputs, in_features + neurons)`, 1 where a connection exists.
            in_features: The number of inputs.
        """
        mask = np.asarray(mask) != 0
        if mask.ndim != 2 or not 0 <= mask.shape[1] - in_features < mask.shape[0]:
            raise InputError(
                f"A mask must be (neurons + outputs, {in_features} + neurons), not {mask.shape}."
            )
        neurons = mask.shape[1] - in_features
        blocks = {
            "inputs_to_neurons": mask[:neurons, :in_features],
            "neurons_to_neurons": mask[:neurons, in_features:],
            "inputs_to_outputs": mask[neurons:, :in_features],
            "neurons_to_outputs": mask[neurons:, in_features:],
        }
        matrices = {name: sparse.csr_array(block) for name, block in blocks.items()}
        return cls("group", matrices, numbered("x", in_features), numbered("", len(mask) - neurons))

    def __post_init__(self) -> None:
        for block in self.blocks.values():
            block.check_format()  # The kernels do not check these indices.
            block.sum_duplicates()
        self._validate()

    def _validate(self) -> None:
        """Raise unless the blocks form a structure of this kind. By default they are layers."""
        widths = [len(self.inputs), *(block.shape[0] for block in self.blocks.values())]
        if not self.blocks or [block.shape[1] for block in self.blocks.values()] != widths[:-1]:
            raise InputError("Each layer must read as many units as the one below it has.")

    def require_kind(self, kind: str, network: str, remedy: str) -> None:
        """Raise unless the structure is of this kind.

        Args:
            kind: The kind that is needed.
            network, remedy: For the message: the network that needs it, and the setting to use.
        """
        if self.kind != kind:
            raise InputError(
                f'{network} needs a structure of kind "{kind}", not "{self.kind}". Use {remedy}.'
            )

    def groups(self) -> list[list[list[str]]]:
        """List, for each level of a tree, the names of the inputs beneath each of its units."""
        levels: list[list[list[str]]] = [[[name] for name in self.inputs]]
        for parents in self.parents:
            levels.append([[] for _ in range(parents.max() + 1)])
            for names, parent in zip(levels[-2], parents, strict=True):
                levels[-1][parent] += names
        return levels[1:]

    @property
    def mask(self) -> sparse.csr_array:
        """A group's four blocks as one `(neurons + outputs, inputs + neurons)` matrix."""
        rows = [
            [self.blocks[f"{sources}_to_{targets}"] for sources in ("inputs", "neurons")]
            for targets in ("neurons", "outputs")
        ]
        return sparse.block_array(rows, format="csr")

    @property
    def connections(self) -> int:
        """The number of connections in all blocks."""
        return sum(block.nnz for block in self.blocks.values())

    def shuffled(self, seed: int = 0) -> "Structure":
        """Make the control experiment: each unit keeps its number of sources, drawn at random.

        Neurons that share a field still share one afterwards.

        Args:
            seed: The seed of the draw.
        """
        blocks = self._shuffled_blocks(np.random.default_rng(seed))
        settings = self.settings | {"shuffle_seed": seed}
        return replace(self, blocks=blocks, parents=[], settings=settings, findings={})

    def _shuffled_blocks(self, random: np.random.Generator) -> dict[str, sparse.csr_array]:
        return {name: shuffled_block(block, random) for name, block in self.blocks.items()}

    def check_fits(self, inputs: Inputs, task: "Task") -> None:
        """Raise unless the data has the inputs and outputs that this structure was made for.

        Args:
            inputs, task: The inputs and the task of the data set.
        """
        remedy = "Search again on this data, or give the data that it was made for."
        if (len(self.inputs), len(self.outputs)) != (len(inputs), len(task.outputs)):
            raise InputError(
                f"The structure has {len(self.inputs)} inputs and {len(self.outputs)} outputs, "
                f"but the data has {len(inputs)} and {len(task.outputs)}. {remedy}"
            )
        sides = (self.inputs, inputs.names, "x"), (self.outputs, task.outputs, "")
        for stored, given, prefix in sides:
            # A structure found on bare arrays has no names of its own to disagree with.
            if stored not in (given, numbered(prefix, len(stored))):
                expected, found = next((a, b) for a, b in zip(stored, given, strict=True) if a != b)
                raise InputError(
                    f'The structure has "{expected}" where the data has "{found}". {remedy}'
                )

    def _to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "format_version": np.array(STRUCTURE_VERSION),
            "kind": np.array(self.kind),
            "inputs": np.array(self.inputs, dtype=str),
            "outputs": np.array(self.outputs, dtype=str),
            "blocks": np.array(list(self.blocks), dtype=str),
            "settings": np.array(json.dumps(self.settings)),
            "screened_from": np.array(self.screened_from or 0),
        }
        if self.neurons:
            arrays["neurons"] = np.array(self.neurons)
        for name, block in self.blocks.items():
            arrays[f"{name}/shape"] = np.array(block.shape)
            arrays[f"{name}/indptr"] = block.indptr
            arrays[f"{name}/indices"] = block.indices
        arrays |= {f"parents/{level}": parents for level, parents in enumerate(self.parents)}
        return arrays | {f"findings/{name}": value for name, value in self.findings.items()}

    @classmethod
    def _from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Structure":
        require_format(int(arrays["format_version"]), STRUCTURE_VERSION)
        arrays = migrate_structure(arrays)
        blocks = {}
        for name in arrays["blocks"].tolist():
            indices, indptr = arrays[f"{name}/indices"], arrays[f"{name}/indptr"]
            content = (np.ones(len(indices), bool), indices, indptr)
            blocks[name] = sparse.csr_array(content, shape=tuple(arrays[f"{name}/shape"]))
        levels = sum(key.startswith("parents/") for key in arrays)
        findings = [key for key in arrays if key.startswith("findings/")]
        return cls(
            kind=str(arrays["kind"]),
            blocks=blocks,
            inputs=tuple(arrays["inputs"].tolist()),
            outputs=tuple(arrays["outputs"].tolist()),
            parents=[arrays[f"parents/{level}"] for level in range(levels)],
            settings=json.loads(str(arrays["settings"])),
            findings={key.removeprefix("findings/"): arrays[key] for key in findings},
            screened_from=int(arrays["screened_from"]) or None,
            neurons=tuple(arrays["neurons"].tolist()) if "neurons" in arrays else (),
        )

    def to_bytes(self) -> bytes:
        """Give the content of the structure's `.npz` file."""
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **self._to_arrays())
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Structure":
        """Read a structure from the content of its file.

        Args:
            content: What `to_bytes` returned.
        """
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as arrays:
            # NumPy may not read as far as a checksum, and zipfile skips damaged last entries.
            promised = int.from_bytes(content[content.rindex(b"PK\x05\x06") :][10:12], "little")
            if arrays.zip is None or arrays.zip.testzip() or len(arrays) != promised:
                raise zipfile.BadZipFile
            return cls._from_arrays(arrays)

    def save(self, path: Path | str) -> None:
        """Write the structure to a file. An interrupted write leaves no partial file.

        Args:
            path: The `.npz` file. Missing folders are made.
        """
        with atomic_write(path) as file:
            file.write(self.to_bytes())

    @classmethod
    def load(cls, path: Path | str) -> "Structure":
        """Read a structure from a file. No code in the file is run.

        Args:
            path: A `structure.npz` of this release or an earlier one.
        """
        remedy = "Give the structure.npz of a run, or search again."
        try:
            content = Path(path).expanduser().read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}). {remedy}") from error
        try:
            return cls.from_bytes(content)
        except InputError as error:
            raise InputError(f"{path} cannot be used. {error}") from error
        except Exception as error:  # A changed byte can stop zipfile or NumPy in any way.
            raise InputError(f"{path} is damaged, or is not a structure. {remedy}") from error


update_wrapper(Structure.__new__, Structure.__init__)  # So that `help` shows the real arguments.


def shuffled_block(
    block: sparse.csr_array, random: np.random.Generator, only_earlier: bool = False
) -> sparse.csr_array:
    """Draw each unit's sources at random: from all, or `only_earlier` units than itself."""
    block = block.copy()
    for unit, count in enumerate(np.diff(block.indptr)):
        allowed = unit if only_earlier else block.shape[1]
        sources = np.sort(random.choice(allowed, count, replace=False))
        block.indices[block.indptr[unit] : block.indptr[unit + 1]] = sources
    return block
