"""A column of molecules, which becomes their descriptors and the counts of their fragments."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnn_pl.core.errors import require_extra, short_list
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.preprocessing.columns import Column
from gnn_pl.data.preprocessing.count_matrix import FRAGMENT, CountMatrix
from gnn_pl.data.preprocessing.row_checks import Doubt
from gnn_pl.data.preprocessing.scaling import StandardScaling, signed_log
from gnn_pl.formats.rules import CURRENT_RULES, Rules

BITS = 2048
REJECTED = "molecule_rejected"
FAR_BELOW = 0.3  # Below this Tanimoto similarity, two molecules seldom act alike.
_MAX_FINGERPRINTS = 100_000


@dataclass(frozen=True, eq=False)
class MoleculeFeatures(CountMatrix):
    """The descriptors and fragment counts of molecules, with each one's SMILES or mol block."""

    records: np.ndarray
    rules: Rules = CURRENT_RULES  # The rules by which the features were computed.
    remembered: dict[int, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, index: np.ndarray) -> "MoleculeFeatures":
        return MoleculeFeatures(self.x[index], self.names, self.records[index], self.rules)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """`(rows, BITS / 8)` of bytes: Morgan fingerprints of radius 2, folded as RDKit does."""
        morgan = [i for i, name in enumerate(self.names) if name.startswith("morgan_")]
        bits = np.array([int(self.names[i][7:]) % BITS for i in morgan], int)
        rows, columns = sparse.csr_array(self.x[:, morgan]).nonzero()
        packed = np.zeros((self.x.shape[0], BITS // 8), np.uint8)
        masks = (128 >> bits[columns] % 8).astype(np.uint8)
        np.bitwise_or.at(packed, (rows, bits[columns] // 8), masks)
        return packed


def similarities(new: np.ndarray, known: np.ndarray, rank: int = 1) -> np.ndarray:
    """Return each `new` fingerprint's Tanimoto similarity to its `rank`th nearest `known` one."""
    new, known = new.view(np.uint64), np.ascontiguousarray(known.view(np.uint64).T)
    sizes, found = np.bitwise_count(known).sum(0, dtype=np.int32), np.zeros(len(new))
    for row, bits in enumerate(new if known.shape[1] >= rank else ()):
        intersection = np.bitwise_count(known & bits[:, None]).sum(0, dtype=np.int32)
        union = (sizes + int(np.bitwise_count(bits).sum()) - intersection).clip(min=1)
        found[row] = np.partition(intersection / union, -rank)[-rank]
    return found


@dataclass(eq=False)
class Molecule(Column):
    """Encodes SMILES as RDKit's descriptors and common fragments, or as zeros if it is invalid.

    Args:
        rdkit: The version of RDKit that was used in training.
        probe: Each feature's sum over a few fixed molecules, to detect changes between versions.
        labels, patterns: Each feature's readable name, and its SMARTS pattern if it has one.
        known: The training molecules' fingerprints. They are stored beside the checkpoint, which
            may be shared without them.
        far_share: The share of training molecules that are dissimilar to all of the others.
        known_hash: The hash of `known`, by which the checkpoint finds its own fingerprints.
    """

    kind = "molecules"
    has_parts = True

    features: list[str]
    mean: Tensor
    scale: Tensor
    rdkit: str | None = None
    probe: tuple[float, ...] = ()
    labels: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    known: Tensor | None = None
    far_share: float = 0
    known_hash: str = ""

    def __post_init__(self) -> None:
        from gnn_pl.data.preprocessing import descriptors

        self.rdkit, self.probe = descriptors.VERSION, descriptors.probe(self.features)

    @staticmethod
    def parse(cells: Cells, name: str, cache_dir: Path | None = None) -> MoleculeFeatures:
        require_extra("chem", "rdkit")
        from gnn_pl.data.preprocessing.descriptors import describe_molecules

        records = cells.text(name).fill_null("").to_pylist()
        rules = cells.file.rules
        x, names = describe_molecules(records, cache_dir, rules.strips_salts, rules)
        x.data = signed_log(x.data).astype(np.float32)
        return MoleculeFeatures(x, names, np.array(records, object), rules)

    @classmethod
    def parse_for_training(cls, cells: Cells, name: str, cache_dir: Path | None) -> CountMatrix:
        values = cls.parse(cells, name, cache_dir)
        if values.empty.all():
            reason = "and RDKit reads none of it as SMILES. Check data.smiles."
            raise cells.cell_error(name, 0, reason)
        return values

    @classmethod
    def fit(cls, name: str, values: CountMatrix, rules: Rules = CURRENT_RULES) -> Self | None:
        if values.empty.all():
            return None
        features = values.descriptors_and_common_fragments(0.02, rules)
        x = values.dense(features)
        mean = torch.from_numpy(x).nanmean(0, dtype=torch.float64).nan_to_num()
        fitted = StandardScaling.fit(x := np.where(np.isnan(x), mean.float().numpy(), x))
        fitted = fitted.made_safe(x) if rules.hides_rare_values else fitted
        return cls(name, features, fitted.mean, fitted.scale)

    def fit_fragments(self, seen: MoleculeFeatures, labelled: int) -> None:
        """Name the fragments, and keep the fingerprints of the first `labelled` molecules."""
        self.labels, self.patterns = named_features(self.features, seen)
        train = seen[np.arange(labelled)]
        known = np.unique(train.fingerprints[~train.empty], axis=0)
        known = known[np.random.default_rng(0).permutation(len(known))[:_MAX_FINGERPRINTS]]
        far = similarities(known[:500], known, rank=2) < FAR_BELOW
        self.known, self.far_share = torch.from_numpy(known), (int(far.sum()) + 1) / (len(far) + 1)
        self.known_hash = hashlib.sha256(known.tobytes()).hexdigest()

    def inputs(self) -> list[str]:
        return [f"{self.name}: {feature}" for feature in self.labels or self.features]

    def encode(self, values: CountMatrix) -> np.ndarray:
        scaling = StandardScaling(self.mean, self.scale, squash=True)
        return scaling(values.dense(self.features)).nan_to_num_().numpy()

    def doubts(self, values: MoleculeFeatures) -> Iterator[Doubt]:
        from gnn_pl.data.preprocessing import descriptors

        yield Doubt("a molecule that RDKit rejects", values.empty)
        if self.known is not None:
            what = f"a molecule that is far from all of training's (similarity below {FAR_BELOW})"
            yield Doubt(what, self._nearest(values) < FAR_BELOW, self.far_share)
        changed = descriptors.missing_descriptors(self.features)
        if self.probe and self.rdkit != descriptors.VERSION:
            same = np.isclose(self.probe, descriptors.probe(self.features), rtol=1e-4, atol=1e-6)
            changed += [name for name, kept in zip(self.features, same, strict=True) if not kept]
        if changed := list(dict.fromkeys(changed)):
            what = f"features that RDKit {descriptors.VERSION} computes differently from "
            what += f"{self.rdkit or 'the version used in training'} ({short_list(changed, 5)})"
            yield Doubt(what, ~values.empty)

    def notes(self, values: MoleculeFeatures) -> dict[str, np.ndarray]:
        from gnn_pl.data.preprocessing.descriptors import why_rejected

        notes = {REJECTED: values.empty}
        if self.labels:  # A model of release 0.1 has no labels.
            pairs = zip(values.records, values.empty, strict=True)
            reasons = [why_rejected(record) if rejected else "" for record, rejected in pairs]
            notes["molecule_fault"] = np.array(reasons, str)
        if self.known is not None:
            notes["nearest_similarity"] = self._nearest(values)
        return notes

    def _nearest(self, values: MoleculeFeatures) -> np.ndarray:
        assert self.known is not None
        if id(self) not in values.remembered:
            found = similarities(values.fingerprints, self.known.numpy())
            values.remembered[id(self)] = np.where(values.empty, np.nan, found)
        return values.remembered[id(self)]


def named_features(features: Sequence[str], train: MoleculeFeatures) -> tuple[tuple[str, ...], ...]:
    """Return a unique readable name for each feature, and its SMARTS pattern."""
    from gnn_pl.data.preprocessing.substructures import substructures

    by_feature, features_by_row = train.only(features).tocsc(), defaultdict(list)
    for place, feature in enumerate(features):
        if FRAGMENT.fullmatch(feature):
            features_by_row[by_feature.indices[by_feature.indptr[place]]].append(feature)
    found: dict[str, Any] = {}
    for row, own in features_by_row.items():
        found |= zip(own, substructures(train.records[row], own, train.rules), strict=True)
    names, patterns = zip(*(found.get(feature, (feature, "")) for feature in features), strict=True)
    # Fragments can differ in what a pattern does not show, such as being part of a ring.
    seen, labels = Counter[str](), []
    for name in names:
        seen[name] += 1
        labels.append(name if seen[name] == 1 else f"{name} (variant {seen[name]})")
    return tuple(labels), patterns
