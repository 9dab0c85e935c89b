"""Computing the descriptors and fragment counts of molecules with RDKit."""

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
_CHUNK, _MAX_CIP_STEPS = 100, 100_000
# Aspirin, caffeine, a sulfonamide, a salt, and a chiral halide with a nitro group.
_PROBES = (
    "CC(=O)Oc1ccccc1C(=O)O",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "Nc1ccc(cc1)S(=O)(=O)NC1CCCCC1",
    "CCOP(=O)([O-])OCC=C.[Na+]",
    "C[C@H](Cl)C(F)(Br)CC[N+](=O)[O-]",
)
# Common counter-ions that may be larger than the compound itself.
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
NamedMatrix = tuple[sparse.csr_array, tuple[str, ...]]


def describe_molecules(
    records: Sequence[str],
    cache_dir: Path | None = None,
    parent: bool = False,
    rules: Rules = CURRENT_RULES,
) -> NamedMatrix:
    """Return a row of descriptors and fragment counts for each molecule, and the column names.

    A record is SMILES, or a mol block if it has several lines. A descriptor that cannot be
    computed is NaN. A molecule that RDKit rejects has an empty row. With `parent`, salts are
    stripped first.
    """
    if cache_dir is None or not can_cache_in(cache_dir / "molecules"):
        return _compute(records, parent, rules)
    code = VERSION, Path(__file__).read_bytes()
    key = joblib.hash((list(records), parent, rules, *code), "sha1")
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
    """Sum each feature over a few fixed molecules, to detect changes between RDKit versions."""
    return tuple(float(np.nansum([row.get(name, 0) for row in _probed()])) for name in features)


@cache
def _probed() -> list[dict[str, float]]:
    return _describe_chunk(_PROBES, False, CURRENT_RULES)


def missing_descriptors(features: Sequence[str]) -> list[str]:
    """List the descriptors among `features` that the installed RDKit lacks."""
    known = {name for name, _ in Descriptors.descList} | set(STEREO)
    return [name for name in features if name not in known and not FRAGMENT.fullmatch(name)]


def _compute(records: Sequence[str], parent: bool, rules: Rules) -> NamedMatrix:
    if not len(records):
        return sparse.csr_array((0, 0)), ()
    chunks = [records[start : start + _CHUNK] for start in range(0, len(records), _CHUNK)]
    jobs = (joblib.delayed(_describe_chunk)(chunk, parent, rules) for chunk in chunks)
    workers = joblib.Parallel(min(torch.get_num_threads(), len(chunks)), return_as="generator")

    def rows() -> Any:
        with progress_bar("Describing molecules", len(records), shown=len(chunks) > 1) as bar:
            for chunk in workers(jobs):
                bar.update(len(chunk))
                yield from chunk

    columns = DictVectorizer()
    return sparse.csr_array(columns.fit_transform(rows())), tuple(columns.feature_names_)


def generators() -> dict[str, Any]:
    """Create RDKit's fingerprint generators, keyed by the prefix of their features' names."""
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
        return [_describe(m, fragments, rules) if m and m.GetNumAtoms() else {} for m in molecules]


def parsed(record: str, parent: bool, rules: Rules = CURRENT_RULES) -> Any:
    """Parse a molecule, or return `None`. With `parent`, strip salts and neutralize it.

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
    main = _main_part(molecule, rules.sizes_parts_by_heavy_atoms)
    neutral = rdMolStandardize.Uncharger().uncharge(main)
    return molecule if Chem.SanitizeMol(neutral, catchErrors=True) else neutral


def _main_part(molecule: Any, by_heavy_atoms: bool) -> Any:
    settings: Any = rdMolStandardize.CleanupParameters()
    settings.preferOrganic = True
    settings.largestFragmentChooserCountHeavyAtomsOnly = by_heavy_atoms
    largest = rdMolStandardize.LargestFragmentChooser(settings).choose
    if len(parts := Chem.GetMolFrags(molecule, asMols=True, sanitizeFrags=False)) > 1:
        compounds = [part for part in parts if _is_compound(part)]
        molecule = reduce(Chem.CombineMols, compounds) if compounds else molecule
    return largest(molecule)


def _is_compound(part: Any) -> bool:
    neutral = rdMolStandardize.Uncharger().uncharge(part)
    organic = any(atom.GetSymbol() == "C" for atom in part.GetAtoms())
    return organic and Chem.MolToSmiles(neutral, isomericSmiles=False) not in _COUNTER_IONS


def why_rejected(record: str) -> str:
    """Explain in a sentence why RDKit rejects a molecule.

    >>> why_rejected("C1CC"), why_rejected("")
    ('It is not SMILES.', 'It is empty.')
    """
    with rdBase.BlockLogs():
        if not (molecule := _parse(record, sanitize=False)):
            return "It is not SMILES."
        problems = Chem.DetectChemistryProblems(molecule)
    return " ".join(problems[0].Message().split()) + "." if problems else "It is empty."


def scaffolds(records: Sequence[str], rules: Rules = CURRENT_RULES) -> list[str]:
    """Return each molecule's Bemis-Murcko scaffold, which is empty if it has no ring."""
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


def _describe(molecule: Any, fragments: dict[str, Any], rules: Rules) -> dict[str, float]:
    values = Descriptors.CalcMolDescriptors(molecule, missingVal=np.nan)
    keys = rdMolDescriptors.GetMACCSKeysFingerprint(molecule).GetOnBits()
    values |= {f"maccs_{key}": 1 for key in keys}
    for kind, generator in fragments.items():
        counts = generator.GetSparseCountFingerprint(molecule).GetNonzeroElements()
        values |= {f"{kind}_{fragment}": count for fragment, count in counts.items()}
    row = {name: v if np.isfinite(v) else np.nan for name, v in values.items() if v}
    return row | (_stereo(molecule) if rules.describes_stereochemistry else {})


def _stereo(molecule: Any) -> dict[str, float]:
    """Compute the descriptors in `STEREO` from the CIP labels, leaving out zeros."""
    flat = Chem.MolToSmiles(molecule, isomericSmiles=False)
    if not set("@/\\") & set(Chem.MolToSmiles(molecule)) - set(flat):
        return {}
    with suppress(RuntimeError):  # A cage can take too many steps. RDKit's quick labels then stay.
        rdCIPLabeler.AssignCIPLabels(molecule, maxRecursiveIterations=_MAX_CIP_STEPS)
    ranks = list(Chem.CanonicalRankAtoms(molecule, breakTies=False, includeChirality=False))
    parts = [(atom, ranks[atom.GetIdx()]) for atom in molecule.GetAtoms()]
    for bond in molecule.GetBonds():
        parts.append((bond, ranks[bond.GetBeginAtomIdx()] + ranks[bond.GetEndAtomIdx()]))
    values = dict.fromkeys(STEREO, 0.0)
    for part, rank in parts:
        label = part.GetProp("_CIPCode").upper() if part.HasProp("_CIPCode") else ""
        if label in ("R", "S", "E", "Z"):
            values[STEREO["RSEZ".index(label)]] += 1
            values[STEREO[4 + (label in "EZ")]] += (1 if label in "RE" else -1) * (rank + 1) ** 0.5
    return {name: round(value, 4) for name, value in values.items() if round(value, 4)}
