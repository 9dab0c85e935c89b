from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from gnn_pl import MLP, InputError, Run, predict_file
from gnn_pl.data.io.files import read_table
from gnn_pl.data.io.read_request import ReadRequest
from gnn_pl.data.preprocessing.count_matrix import FRAGMENT, CountMatrix
from gnn_pl.data.preprocessing.descriptors import describe_molecules
from gnn_pl.data.preprocessing.substructures import draw_svg
from tests.helpers import table, table_data

RINGS = "c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCOC1", "c1ccsc1", "C1CC1", "C1CCNCC1", "c1ccoc1"
SMILES = [start + ring for ring in RINGS for start in ("OC(=O)", "N", "ClC")]
ACID = ["yes" if smiles[0] == "O" else "no" for smiles in SMILES]


def write_sdf(path, smiles, **fields):
    with Chem.SDWriter(path) as writer:
        for row, text in enumerate(smiles):
            (molecule := Chem.MolFromSmiles(text, sanitize=False)).UpdatePropertyCache(False)
            molecule.SetProp("_Name", f"M{row}")
            for name, values in fields.items():
                molecule.SetProp(name, values[row])
            writer.write(molecule)
    return Path(path)


def test_an_sd_file_is_the_table_and_scaffolds_stay_on_one_side():
    stored = table_data(write_sdf("set.sdf", SMILES, acid=ACID), "acid", split="scaffold")
    listed = table_data(table(smiles=SMILES, acid=ACID), "acid", smiles="smiles", split="scaffold")
    assert stored.train.inputs.names[-50:] == listed.train.inputs.names[-50:]
    np.testing.assert_allclose(stored.test.x, listed.test.x, atol=1e-3)
    parts = stored.train, stored.val, stored.test
    sides = [{MurckoScaffoldSmiles(SMILES[line - 1]) for line in part.lines} for part in parts]
    assert sum(map(len, sides)) == len(set.union(*sides)) == len(RINGS)
    Path("set.sdf").write_text(Path("set.sdf").read_text()[:-400])
    with pytest.raises(InputError, match=r"Record 24 .* cut off"):
        table_data(Path("set.sdf"), "acid")


def test_a_molecule_model_predicts_no_rows_for_an_empty_table():
    data = table_data(table(smiles=SMILES, acid=ACID), "acid", smiles="smiles")
    model = Run(data=data, progress=False).fit(MLP, max_epochs=1)
    for empty in ({"smiles": []}, pd.DataFrame({"smiles": SMILES})[:0]):
        assert model.predict(empty).shape == (0,)
        assert model.predict_proba(empty).shape == (0, 2)


def read(path):
    cells = read_table(ReadRequest(Path(path)))
    return {name: list(cells.strings(name)) for name in cells.columns}


@pytest.mark.parametrize(
    ("text", "name", "ids"),
    [
        ("CCO smiles_0\r\n\r\nCN  b c\r\n", "molecule id", ["smiles_0", "b c"]),
        ("CCO |&1:1,r|\ta\nCN\n", "molecule id", ["a", ""]),
        ("canonical_smiles\tchembl_id\nCCO\ta\nCN\tb\n", "chembl_id", ["a", "b"]),
        ("# Mine\nSMILES Name\nCCO plain alcohol\n# More\nCN\n", "Name", ["plain alcohol", ""]),
        ("id\tsmiles\na b\tCCO\n\tCN\n", "id", ["a b", ""]),
        ("smiles,id\nCCO,a\nCN,b\n", "id", ["a", "b"]),
    ],
)
def test_lists_of_smiles_as_chemists_save_them(text, name, ids):
    Path("a.smi").write_bytes(text.encode())
    assert read("a.smi") == {"smiles": ["CCO", "CN"], name: ids}


def test_a_name_is_never_taken_for_a_missing_molecule():
    Path("a.smi").write_text("CCO\tA\n\tCO\n")
    assert read("a.smi") == {"smiles": ["CCO", ""], "molecule id": ["A", "CO"]}
    Path("a.smi").write_text("smiles name logp\nCCO ethanol 1\nCN 2\n")
    with pytest.raises(InputError, match=r"Line 3 .* 2 cells for 3"):
        read("a.smi")


def test_sd_files_as_chemists_save_them():
    text = write_sdf("a.sdf", ["CCO", "CN"], logp="12", Molecule_ID="ab").read_text()
    Path("a.sdf").write_text(text.replace("<logp>", "<LogP>", 1).replace("$$$$", "$$$$\n"))
    assert read("a.sdf") == {"smiles": ["CCO", "CN"], "molecule id": [*"ab"], "LogP": [*"12"]}
    Path("a.sdf").write_text(text.replace("$$$$\n", "", 1))
    with pytest.raises(InputError, match="several molecules"):
        read("a.sdf")


def test_fragments_have_true_patterns_and_predictions_have_notes():
    data = table_data(table(structure=SMILES, acid=ACID), "acid", smiles="structure")
    model = Run(data=data, progress=False).fit(MLP, max_epochs=1)
    (column,) = model.preprocessor.columns
    assert not any(map(FRAGMENT.fullmatch, column.labels))
    molecules = [Chem.MolFromSmiles(SMILES[line - 2]) for line in data.train.lines]

    def matches(pattern):
        return [molecule.HasSubstructMatch(Chem.MolFromSmarts(pattern)) for molecule in molecules]

    for kind, every in (("path", 9), ("morgan", 3), ("pair", 5), ("maccs", 5), ("torsion", 3)):
        chosen = [i for i, name in enumerate(column.features) if name.startswith(kind)][::every]
        assert chosen, kind
        for index in chosen:
            pattern = column.patterns[index]
            assert pattern and matches(pattern)[data.train.x[:, index].argmax()]
            assert "<svg" in draw_svg(pattern)
    amine = column.labels.index("environment [NH2]")
    expected = [SMILES[line - 2][0] == "N" for line in data.train.lines]
    assert matches(column.patterns[amine]) == (data.train.x[:, amine] > 0).tolist() == expected

    new = ["OC(=O)c1ccccc1", "[Na+].[O-]C(=O)c1ccccc1", "C(C)(C)(C)(C)C", "FC(F)(F)S(=O)(=O)I"]
    Path("new.smi").write_text("".join(f"{text}\tM{row}\n" for row, text in enumerate(new)))
    for source in ("new.smi", write_sdf("new.sdf", new)):
        predict_file(model, source, "out.csv")
        out = pd.read_csv("out.csv")
        assert out["molecule id"].tolist() == ["M0", "M1", "M2", "M3"]
        assert out.probability_yes[0] == pytest.approx(out.probability_yes[1], abs=1e-4)
        assert out.prediction.isna().tolist() == [False, False, True, False]
        assert "valence" in out.molecule_fault[2] and "far from all" in out.warning[3]
    prints = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048).GetFingerprint
    known = [prints(Chem.MolFromSmiles(SMILES[line - 2])) for line in data.train.lines]
    for row in (0, 3):
        nearest = max(
            DataStructs.BulkTanimotoSimilarity(prints(Chem.MolFromSmiles(new[row])), known)
        )
        assert out.nearest_similarity[row] == pytest.approx(nearest)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("C/C=C/CO", "C/C=C\\CO", False),
        ("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", False),
        ("C[C@H](O)[C@H](N)CF", "C[C@@H](O)[C@@H](N)CF", False),
        ("C[C@H]1CC[C@H](O)CC1", "C[C@H]1CC[C@@H](O)CC1", False),
        ("C[C@H](N)C(=O)O", "OC(=O)[C@H](C)N", True),
        ("N.N.Cl[Pt]Cl", "Cl[Pt]Cl", True),
    ],
)
def test_stereoisomers_differ_and_heavy_atoms_choose_the_parent(one, other, same):
    x, names = describe_molecules([one, other], parent=True)
    features = CountMatrix(x, names).descriptors_and_common_fragments(
        1
    )  # Those that are always kept.
    assert np.allclose(*CountMatrix(x, names).dense(features), equal_nan=True) == same
