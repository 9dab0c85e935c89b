from contextlib import suppress

import numpy as np
import pytest

from gnn_pl import InputError, Structure
from gnn_pl.core.files import atomic_write
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Task
from tests.helpers import FIXTURES, random_mask


def saved(tmp_path, **changes):
    path = tmp_path / "structure.npz"
    Structure.from_mask(random_mask(5, 4, 2), 5).save(path)
    arrays = dict(np.load(path))
    np.savez(path, **arrays | changes)
    return path


def test_a_file_gives_back_everything(tmp_path):
    mask = random_mask(7, 5, 3)
    structure = Structure.from_mask(mask, 7)
    structure.inputs = ("größe", "a,b", "", "007", "=1", "x", "y")
    structure.settings, structure.findings = {"bins": 8}, {"history": np.array([0.1, 0.2])}
    structure.save(tmp_path / "s.npz")
    loaded = Structure.load(tmp_path / "s.npz")
    assert np.array_equal(loaded.mask.toarray(), mask)
    assert (loaded.inputs, loaded.outputs) == (structure.inputs, ("0", "1", "2"))
    assert loaded.settings == {"bins": 8}
    assert loaded.findings["history"].tolist() == [0.1, 0.2]
    assert loaded.connections == mask.sum()


def test_shuffling_keeps_each_units_number_of_sources_in_each_block():
    structure = Structure.from_mask(random_mask(30, 20, 4, density=0.3), 30)
    shuffled = structure.shuffled(seed=1)
    for name, block in structure.blocks.items():
        assert np.array_equal(shuffled.blocks[name].sum(axis=1), block.sum(axis=1))
        assert (shuffled.blocks[name] != block).nnz > block.nnz / 2
    assert (structure.shuffled(seed=1).mask != shuffled.mask).nnz == 0
    assert (structure.shuffled(seed=2).mask != shuffled.mask).nnz > 0


def test_a_neuron_may_not_read_itself():
    with pytest.raises(InputError, match="only earlier neurons"):
        Structure.from_mask([[1, 1], [1, 1]], in_features=1)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        Structure.load(saved(tmp_path, format_version=99))


def test_a_file_cut_anywhere_is_refused_by_name(tmp_path):
    path = saved(tmp_path)
    content = path.read_bytes()
    for length in range(0, len(content), 211):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"structure\.npz is damaged"):
            Structure.load(path)


def test_no_changed_byte_gives_another_structure_or_a_traceback(tmp_path):
    whole = Structure.load(FIXTURES / "v1" / "tree.npz")
    content, path = whole.to_bytes(), tmp_path / "structure.npz"
    for place in range(0, len(content), 3):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x41]) + content[place + 1 :])
        with suppress(InputError):
            np.testing.assert_equal(Structure.load(path)._to_arrays(), whole._to_arrays())


def test_indices_out_of_range_never_reach_a_kernel(tmp_path):
    indices = np.load(saved(tmp_path))["inputs_to_neurons/indices"]
    with pytest.raises(InputError, match="damaged"):
        Structure.load(saved(tmp_path, **{"inputs_to_neurons/indices": indices + 100}))


def test_pickled_content_is_refused(tmp_path):
    with pytest.raises(InputError, match="damaged"):
        Structure.load(saved(tmp_path, inputs=np.array([{}], object)))


def test_other_inputs_are_named():
    structure = Structure.from_mask(random_mask(2, 3, 2), 2)
    task = Task("classes", ("no", "yes"))
    structure.check_fits(Inputs(("age", "height")), task)
    with pytest.raises(InputError, match="2 inputs and 2 outputs, but the data has 3"):
        structure.check_fits(Inputs(("a", "b", "c")), task)
    structure.inputs = ("height", "age")
    with pytest.raises(InputError, match='"height" where the data has "age"'):
        structure.check_fits(Inputs(("age", "height")), task)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out" / "file"
    with atomic_write(path) as file:
        file.write(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_bytes()) for p in path.parent.iterdir()] == [("file", b"old")]
