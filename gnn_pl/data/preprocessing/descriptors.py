"""Numbers that describe molecules, computed by RDKit."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import joblib
import numpy as np
import rdkit
import torch
from filelock import FileLock
from rdkit import Chem, rdBase
from rdkit.Chem import Descriptors, rdCIPLabeler, rdFingerprintGenerator, rdMolDescriptors
from rdkit.Chem.MolStandardize import rdMolStandardize
from rdkit.Chem.Scaffolds import MurckoScaffold
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer

from gnn_pl.core.files import atomic_write, can_cache_in
from gnn_pl.core.progress import progress_bar
from gnn_pl.data.preprocessing.count_matrix import FRAGMENT, STEREO
from gnn_pl.formats.rules import CURRENT_RULES, Rules

VERSION = rdkit.__version__
_CHUNK, _MOST_CIP_STEPS = 100, 100_000
# Aspirin, caffeine, a sulfonamide, a salt, and a chiral halide with a nitro group.
_PROBES = (
    "CC(=O)Oc1ccccc1C(=O)O",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "Nc1ccc(cc1)S(=O)(=O)NC1CCCCC1",
    "CCOP(=O)([O-])OCC=C.[Na+]",
    "C[C@H](Cl)C(F)(Br)CC[N+](=O)[O-]",
)
log = logging.getLogger(__name__)
# The usual ones that may be larger than the compound itself.
_COUNTER_IONS = {
    Chem.CanonSmiles(smiles)
    for smiles in (
        "Cc1ccc(cc1)S(=O)(=O)O",  # tosylate
        "OS(=O)(=O)c1ccccc1",  # besylate
        "OS(=O)(=O)C(F)(F)F",  # triflate
        "CS(=O)(=O)O",  # mesylate
        "OC(=O)C(F)(F)F",  # trifluoroacetate
        "OC(=O)C(=O)O",  # oxalate
        "OC(=O)C=CC(=O)O",  # maleate and fumarate
        "OC(=O)CCC(=O)O",  # succinate
        "OC(=O)CC(O)C(=O)O",  # malate
        "OC(=O)C(O)C(O)C(=O)O",  # tartrate
        "OC(=O)CC(O)(CC(=O)O)C(=O)O",  # citrate
        "OCC(O)C(O)C(O)C(O)C(=O)O",  # gluconate
        "OC(=O)c1cc2ccccc2c(Cc2c(O)c(C(=O)O)cc3ccccc23)c1O",  # pamoate
        "CNCC(O)C(O)C(O)C(O)CO",  # meglumine
        "C1CCC(CC1)NC1CCCCC1",  # dicyclohexylamine
    )
}
Described = tuple[sparse.csr_array, tuple[str, ...]]


def describe_molecules(
    records: Sequence[str],
    cache_dir: Path | None = None,
    parent: bool = False,
    rules: Rules = CURRENT_RULES,
) -> Described:
    """A row of descriptors and fragment counts for each molecule, and the columns' names.

    A record is SMILES, or a mol block if it has several lines. A descriptor that cannot be
    computed is NaN. A molecule that RDKit rejects has an empty row. With `parent`, salts are
    stripped first.
    """
    if cache_dir is None or not can_cache_in(cache_dir / "molecules"):
        return _compute(records, parent, rules)
    key = joblib.hash(
        (list(records), parent, rules, rdkit.__version__, Path(__file__).read_bytes()), "sha1"
    )
    path = cache_dir / "molecules" / f"{key}.npz"
    with FileLock(path.with_suffix(".lock")):
        try:
            with np.load(path) as stored:
                names = tuple(stored["names"].tolist())
                content = stored["data"], stored["indices"], stored["indptr"]
                return sparse.csr_array(content, shape=(len(records), len(names))), names
        except (OSError, EOFError, BadZipFile, ZlibError, KeyError, ValueError):
            x, names = _compute(records, parent, rules)
        with atomic_write(path) as file:
            np.savez_compressed(file, names=names, data=x.data, indices=x.indices, indptr=x.indptr)
        return x, names


def probe(features: Sequence[str]) -> tuple[float, ...]:
    """Each feature summed over a few molecules, to see whether another version changes it."""
    rows = _probed()
    return tuple(float(np.nansum([row.get(name, 0) for row in rows])) for name in features)


@cache
def _probed() -> list[dict[str, float]]:
    return _describe_chunk(_PROBES, False, CURRENT_RULES)


def no_longer_described(features: Sequence[str]) -> list[str]:
    """The descriptors among them that this version does not have."""
    known = {name for name, _ in Descriptors.descList} | set(STEREO)
    return [name for name in features if name not in known and not FRAGMENT.fullmatch(name)]


def _compute(records: Sequence[str], parent: bool, rules: Rules) -> Described:
    chunks = [records[start : start + _CHUNK] for start in range(0, len(records), _CHUNK)]
    workers = joblib.Parallel(min(torch.get_num_threads(), len(chunks)), return_as="generator")

    def rows() -> Any:
        with progress_bar("Describing molecules", len(records), shown=len(chunks) > 1) as bar:
            for chunk in workers(
                joblib.delayed(_describe_chunk)(chunk, parent, rules) for chunk in chunks
            ):
                bar.update(len(chunk))
                yield from chunk

    columns = DictVectorizer()
    return sparse.csr_array(columns.fit_transform(rows())), tuple(columns.feature_names_)


def generators() -> dict[str, Any]:
    by_role = rdFingerprintGenerator.GetMorganFeatureAtomInvGen()
    return {
        "morgan": rdFingerprintGenerator.GetMorganGenerator(radius=2),
        "feature": rdFingerprintGenerator.GetMorganGenerator(2, atomInvariantsGenerator=by_role),
        "path": rdFingerprintGenerator.GetRDKitFPGenerator(maxPath=6, numBitsPerFeature=1),
        "pair": rdFingerprintGenerator.GetAtomPairGenerator(),
        "torsion": rdFingerprintGenerator.GetTopologicalTorsionGenerator(),
    }


def _describe_chunk(records: Sequence[str], parent: bool, rules: Rules) -> list[dict[str, float]]:
    with rdBase.BlockLogs():
        molecules, fragments = [parsed(r, parent, rules) for r in records], generators()
        return [
            _describe(m, fragments) | (_stereo(m) if rules.describes_stereochemistry else {})
            if m and m.GetNumAtoms()
            else {}
            for m in molecules
        ]


def parsed(record: str, parent: bool, rules: Rules = CURRENT_RULES) -> Any:
    """The molecule, or `None`. Its `parent` is without salts, and made neutral if it can be.

    >>> Chem.MolToSmiles(parsed("[Na+].CC(=O)[O-]", parent=True))
    'CC(=O)O'
    >>> Chem.MolToSmiles(parsed("NCc1ccncc1.Cc1ccc(cc1)S(=O)(=O)O", parent=True))
    'NCc1ccncc1'
    >>> Chem.MolToSmiles(parsed("[Na+].CS(=O)(=O)[O-]", parent=True))
    'CS(=O)(=O)O'
    >>> "Pt" in Chem.MolToSmiles(parsed("N.N.Cl[Pt]Cl", parent=True))
    True
    """
    molecule = _parse(record)
    if not (parent and molecule and molecule.GetNumAtoms()):
        return molecule
    neutral = rdMolStandardize.Uncharger().uncharge(
        _main_part(molecule, rules.sizes_parts_by_heavy_atoms)
    )
    return molecule if Chem.SanitizeMol(neutral, catchErrors=True) else neutral


def _main_part(molecule: Any, by_heavy_atoms: bool) -> Any:
    settings: Any = rdMolStandardize.CleanupParameters()
    settings.preferOrganic, settings.largestFragmentChooserCountHeavyAtomsOnly = (
        True,
        by_heavy_atoms,
    )
    largest = rdMolStandardize.LargestFragmentChooser(settings).choose
    if len(parts := Chem.GetMolFrags(molecule, asMols=True, sanitizeFrags=False)) > 1:
        own = [part for part in parts if _is_own(part)]
        molecule = reduce(Chem.CombineMols, own) if own else molecule
    return largest(molecule)


def _is_own(part: Any) -> bool:
    neutral = rdMolStandardize.Uncharger().uncharge(part)
    organic = any(atom.GetSymbol() == "C" for atom in part.GetAtoms())
    return organic and Chem.MolToSmiles(neutral, isomericSmiles=False) not in _COUNTER_IONS


def fault(record: str) -> str:
    """Why RDKit rejects it.

    >>> fault("C1CC"), fault("")
    ('It is not SMILES.', 'It is empty.')
    """
    with rdBase.BlockLogs():
        if not (molecule := _parse(record, sanitize=False)):
            return "It is not SMILES."
        problems = Chem.DetectChemistryProblems(molecule)
    return " ".join(problems[0].Message().split()) + "." if problems else "It is empty."


def scaffolds(records: Sequence[str], rules: Rules = CURRENT_RULES) -> list[str]:
    """Bemis and Murcko's, of each parent. Molecules without a ring share the empty one."""
    with rdBase.BlockLogs():
        molecules = (parsed(record, True, rules) for record in records)
        return [MurckoScaffold.MurckoScaffoldSmiles(mol=m) if m else "" for m in molecules]


def _parse(record: str, sanitize: bool = True) -> Any:
    if "\n" in record:
        return Chem.MolFromMolBlock(record, sanitize)
    settings = Chem.SmilesParserParams()
    settings.sanitize = settings.removeHs = sanitize
    settings.parseName = False  # Or "C is for cat" would be methane.
    return Chem.MolFromSmiles(record, settings)


def _describe(molecule: Any, fragments: dict[str, Any]) -> dict[str, float]:
    values = Descriptors.CalcMolDescriptors(molecule, missingVal=np.nan)
    keys = rdMolDescriptors.GetMACCSKeysFingerprint(molecule).GetOnBits()
    values |= {f"maccs_{key}": 1 for key in keys}
    for kind, generator in fragments.items():
        counts = generator.GetSparseCountFingerprint(molecule).GetNonzeroElements()
        values |= {f"{kind}_{fragment}": count for fragment, count in counts.items()}
    return {
        name: value if np.isfinite(value) else np.nan for name, value in values.items() if value
    }


def _stereo(molecule: Any) -> dict[str, float]:
    """The descriptors in `STEREO`, from Cahn, Ingold and Prelog's labels. Zeros are left out."""
    flat = Chem.MolToSmiles(molecule, isomericSmiles=False)
    if not set("@/\\") & set(Chem.MolToSmiles(molecule)) - set(flat):
        return {}
    with suppress(RuntimeError):  # A cage can take too many steps. RDKit's quick labels then stand.
        rdCIPLabeler.AssignCIPLabels(molecule, maxRecursiveIterations=_MOST_CIP_STEPS)
    ranks = list(Chem.CanonicalRankAtoms(molecule, breakTies=False, includeChirality=False))
    parts = [(atom, ranks[atom.GetIdx()]) for atom in molecule.GetAtoms()]
    parts += [
        (b, ranks[b.GetBeginAtomIdx()] + ranks[b.GetEndAtomIdx()]) for b in molecule.GetBonds()
    ]
    values = dict.fromkeys(STEREO, 0.0)
    for part, rank in parts:
        label = part.GetProp("_CIPCode").upper() if part.HasProp("_CIPCode") else ""
        if label in ("R", "S", "E", "Z"):
            values[STEREO["RSEZ".index(label)]] += 1
            values[STEREO[4 + (label in "EZ")]] += (1 if label in "RE" else -1) * (rank + 1) ** 0.5
    return {name: round(value, 4) for name, value in values.items() if round(value, 4)}
