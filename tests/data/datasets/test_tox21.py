import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem
from scipy import io, sparse

from gnn_pl import InputError
from gnn_pl.data.datasets.tox21 import (
    ASSAYS,
    Tox21,
    Tox21DeepTox,
    read_labels,
    read_published_table,
)
from gnn_pl.data.preprocessing import descriptors as molecules

SMILES = ["CCO", "c1ccccc1O", "CC(=O)N", "ClCCl", "[Na+].[Cl-]"] * 5 + ["C(C)(C)(C)(C)C", "BrCBr"]
HEADER = ",".join(ASSAYS)


def labels(row):
    return ",".join("NA" if (row + i) % 5 == 0 else str((row + i) % 2) for i in range(12))


@pytest.fixture
def folder(tmp_path):
    """25 training molecules. Of two test molecules, RDKit rejects the first."""
    folder = tmp_path / "data" / "tox21"
    folder.mkdir(parents=True)
    blocks = [Chem.MolToMolBlock(Chem.MolFromSmiles(s, sanitize=False)) for s in SMILES]
    (folder / "tox21.sdf.gz").write_bytes(gzip.compress("$$$$\n".join([*blocks, ""]).encode()))
    lines = [f"{'training' if i < 25 else 'test'},{labels(i)}\n" for i in range(27)]
    (folder / "tox21_compoundData.csv").write_text(f"set,{HEADER}\n" + "".join(lines))
    return folder


def test_features_come_from_training_rows_and_a_rejected_molecule_stays(folder, caplog):
    data = Tox21()
    data.setup()
    names = data.train.inputs.names
    assert "RDKit rejected 1 of 27 molecules" in caplog.text
    np.testing.assert_allclose(data.test.x[0], data.train.x.mean(0), rtol=1e-4, atol=1e-5)
    assert np.expm1(data.test.x[1, names.index("MolWt")]) == pytest.approx(173.835, abs=0.01)
    assert "MACCS Cl" in names and "MACCS Br" not in names
    x, _ = next(iter(data.test_dataloader()[""]))
    assert x.abs().max() <= 1


def test_one_assay_leaves_out_its_missing_labels(folder):
    train, _ = Tox21(target="NR.AhR").read()
    assert train.task.outputs == ("NR.AhR",)
    assert train.y[:, 0].tolist() == [i % 2 for i in range(25) if i % 5]


def test_features_are_cached_and_a_damaged_entry_is_rebuilt(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(molecules, "_CHUNK", 10)  # A single chunk shows no progress.

    def computed():
        train, _ = Tox21(cache_dir=tmp_path).read()
        return train.x.toarray(), "Describing molecules" in capsys.readouterr().err

    (first, ran), (second, ran_again) = computed(), computed()
    next(tmp_path.glob("molecules/*.npz")).write_bytes(b"")
    third, rebuilt = computed()
    assert (ran, ran_again, rebuilt) == (True, False, True)
    np.testing.assert_array_equal([first, first], [second, third])


def test_several_processes_give_the_same_features(one_thread_then_two, monkeypatch):
    monkeypatch.setattr(molecules, "_CHUNK", 2)
    blocks = [Chem.MolToMolBlock(Chem.MolFromSmiles(s)) for s in SMILES[:5]]
    one, two = one_thread_then_two(lambda: molecules.describe_molecules(blocks))
    assert one[1] == two[1]
    np.testing.assert_array_equal(one[0].toarray(), two[0].toarray())


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("tox21.sdf.gz", lambda old: old[:200], "is cut off"),
        ("tox21_compoundData.csv", lambda old: old[:-9], "cells, and the header has 13"),
        ("tox21_compoundData.csv", lambda old: old[: old.rindex(b"test")], "26 rows.*27 molecules"),
        (
            "tox21_compoundData.csv",
            lambda old: old.replace(b",", b";"),
            "no comma-separated column",
        ),
        (
            "tox21_compoundData.csv",
            lambda old: old.replace(b",NA", b",2"),
            "holds '2' in row 2, and a label",
        ),
    ],
)
def test_a_bad_file_is_named(folder, name, damage, message):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        Tox21().read()


def test_without_rdkit_the_extra_is_named(folder, monkeypatch):
    monkeypatch.setattr("gnn_pl.core.errors.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[chem\]'"):
        Tox21().read()


def test_deeptox_keeps_dense_columns_and_common_sparse_ones(folder):
    for part in ("train", "test"):
        files = {
            "labels": f'"",{HEADER}\n' + "".join(f'"id{i}",{labels(i)}\n' for i in range(60)),
            "dense": '"","AW","Chi0"\n' + "".join(f'"id{i}",{i + 1},0\n' for i in range(60)),
        }
        for kind, content in files.items():
            (folder / f"tox21_{kind}_{part}.csv.gz").write_bytes(gzip.compress(content.encode()))
        with gzip.open(folder / f"tox21_sparse_{part}.mtx.gz", "wb") as file:
            io.mmwrite(file, sparse.coo_array((np.arange(60)[:, None] < [2, 30, 0]).astype(int)))
    data = Tox21DeepTox()
    data.setup()
    assert data.test.inputs.names == ("AW", "Chi0", "sparse_1")
    np.testing.assert_allclose(np.expm1(data.test.x[29:31]), [[30, 0, 1], [31, 0, 0]], rtol=1e-5)


def test_real_files(real_data, tmp_path):
    source = Path(real_data("tox21"), "tox21")
    (tmp_path / "tox21").mkdir()
    for path in source.glob("*_test.*.gz"):
        for part in ("_train", "_test"):
            shutil.copy(path, tmp_path / "tox21" / path.name.replace("_test", part))
    _, test = Tox21DeepTox(data_dir=tmp_path).read()
    assert test.x.shape == (647, 801 + 272_776)
    cells = read_published_table(source / "tox21_compoundData.csv")
    np.testing.assert_array_equal(read_labels(cells)[cells.labels("set") == "test"], test.y)
