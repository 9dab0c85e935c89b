"""Turning a fragment's hash into a readable name, a SMARTS pattern and a drawing."""

from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem import MACCSkeys, rdFingerprintGenerator
from rdkit.Chem.Draw import rdMolDraw2D

from gnn_pl.data.preprocessing.descriptors import generators, parsed
from gnn_pl.formats.rules import CURRENT_RULES, Rules

_TITLES = {"morgan": "environment", "feature": "roles as in", "path": "path", "torsion": "torsion"}
# The MACCS keys that RDKit computes in code, without a SMARTS pattern.
_WITHOUT_PATTERN = {1: "an isotope", 125: "several aromatic rings", 166: "several fragments"}
Substructure = tuple[str, str]  # A readable name, and a SMARTS pattern or an empty string.


def substructures(
    record: str, features: list[str], rules: Rules = CURRENT_RULES
) -> list[Substructure]:
    """Identify fragments such as `morgan_864662311` in a molecule that has all of them.

    >>> substructures("CCO", ["morgan_864662311", "morgan_1535166686", "maccs_139"])[1][0]
    'environment [CH2][OH]'
    """
    with rdBase.BlockLogs():
        molecule, locations = parsed(record, True, rules), dict[str, Any]()
    for kind, generator in generators().items():
        if any(feature.startswith(kind) for feature in features):
            output = rdFingerprintGenerator.AdditionalOutput()
            output.AllocateBitInfoMap()
            output.AllocateBitPaths()
            generator.GetSparseCountFingerprint(molecule, additionalOutput=output)
            is_path = kind in ("path", "torsion")
            locations[kind] = output.GetBitPaths() if is_path else output.GetBitInfoMap()
    pairs = ((kind, int(key)) for kind, key in (feature.split("_") for feature in features))
    return [
        _maccs(key) if kind == "maccs" else _fragment(molecule, kind, locations[kind][key][0])
        for kind, key in pairs
    ]


def _maccs(key: int) -> Substructure:
    pattern, count = MACCSkeys.smartsPatts[key]
    if key in _WITHOUT_PATTERN:
        return _WITHOUT_PATTERN[key], ""
    return f"MACCS {pattern}" + f", over {count} times" * bool(count), pattern


def _fragment(molecule: Any, kind: str, location: tuple[int, ...]) -> Substructure:
    if kind == "pair":
        ends = sorted(_atom(molecule.GetAtomWithIdx(i)) for i in location)
        bonds = len(Chem.GetShortestPath(molecule, *location)) - 1
        name = f"pair {ends[0]} and {ends[1]}, {bonds} apart"
        return name, "~".join([ends[0], *"*" * (bonds - 1), ends[1]])
    if kind == "path":
        used = list(location)
    elif kind == "torsion":
        used = [molecule.GetBondBetweenAtoms(*location[i : i + 2]).GetIdx() for i in range(3)]
    else:
        used = list(Chem.FindAtomEnvironmentOfRadiusN(molecule, location[1], location[0]))
    each = map(molecule.GetBondWithIdx, used)
    atoms = {i for bond in each for i in (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx())}
    exact = kind in ("morgan", "torsion")  # The others do not look at hydrogens.
    symbols = [_atom(atom, exact) for atom in molecule.GetAtoms()]
    pattern = Chem.MolFragmentToSmiles(
        molecule, sorted(atoms) or [location[0]], used or None, symbols, isomericSmiles=False
    )
    return f"{_TITLES[kind]} {pattern}", pattern


def _atom(atom: Any, exact: bool = True) -> str:
    symbol = atom.GetSymbol().lower() if atom.GetIsAromatic() else atom.GetSymbol()
    hydrogens = f"H{atom.GetTotalNumHs()}".replace("H1", "H") * exact
    formal_charge = atom.GetFormalCharge() if exact else 0
    charge = f"{formal_charge:+}".removesuffix("1") if formal_charge else ""
    plain = not exact and symbol in ("C", "N", "O", "S", "P", "F", "Cl", "Br", "I", *"cnos")
    return symbol if plain else f"[{symbol}{hydrogens}{charge}]"


def draw_svg(pattern: str) -> str | None:
    """Draw a pattern as SVG, or return `None` if it is empty or cannot be parsed."""
    with rdBase.BlockLogs():
        fragment = Chem.MolFromSmiles(pattern, sanitize=False) or Chem.MolFromSmarts(pattern)
        if not (pattern and fragment):
            return None
        fragment.UpdatePropertyCache(strict=False)
        for atom in fragment.GetAtoms():  # Its neighbours outside the fragment are not hydrogens.
            atom.SetNoImplicit(True)
        canvas = rdMolDraw2D.MolDraw2DSVG(120, 72)
        canvas.drawOptions().fixedBondLength = 22
        canvas.drawOptions().prepareMolsBeforeDrawing = False
        canvas.DrawMolecule(rdMolDraw2D.PrepareMolForDrawing(fragment, False, False, False))
        canvas.FinishDrawing()
    return str(canvas.GetDrawingText())
