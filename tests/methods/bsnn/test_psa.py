import numpy as np
import pytest
import torch
from scipy import sparse

from gnn_pl import BSNN, PSA, InputError, Rows, Structure, find_structure
from gnn_pl.data.datasets.text import TextData
from tests.helpers import draw_hierarchy


def find(x, seed=0, **settings):
    return find_structure(PSA(**settings), x, np.arange(x.shape[0]) % 2, seed=seed, progress=False)


def same(first, second):
    return first.groups() == second.groups() and all(
        (first.blocks[name] != block).nnz == 0 for name, block in second.blocks.items()
    )


def test_two_levels_of_a_known_tree_are_recovered(tmp_path):
    x, islands = draw_hierarchy(10_000, [6] * 24, per_top=4)
    find(x, top=10).save(tmp_path / "tree.npz")
    structure = Structure.load(tmp_path / "tree.npz")
    for groups, truth in zip(structure.groups(), (islands, islands // 4), strict=True):
        expected = {frozenset(f"x{j}" for j in np.flatnonzero(truth == t)) for t in set(truth)}
        assert set(map(frozenset, groups)) == expected
    assert [block.shape for block in structure.blocks.values()] == [(24, 144), (6, 24)]
    assert "objective" not in structure.findings


@pytest.mark.parametrize(
    ("settings", "sources"), [({}, 20), ({"density": 0}, 16), ({"density": 1}, 200)]
)
def test_each_unit_reads_five_percent_within_bounds(settings, sources):
    x, _ = draw_hierarchy(1000, [7] * 59)
    assert set(find(x, **settings).blocks["layer_1"].sum(axis=1)) == {sources}


def test_format_threads_and_seed_change_nothing(one_thread_then_two):
    x, _ = draw_hierarchy(3000, [2, 5, 20] * 8, per_top=3)
    one, two = one_thread_then_two(lambda: find(x, top=3))
    assert same(one, two)
    assert same(one, find(sparse.csr_array(x * 3), seed=1, top=3))


RANDOM = np.random.default_rng(0)
COIN = RANDOM.random((200, 60)) < 0.3
AWKWARD = {
    "one column": COIN[:, :1],
    "two columns": COIN[:, :2],
    "three columns": COIN[:, :3],
    "sixteen columns": COIN[:, :16],
    "independent": COIN,
    "duplicates": COIN[:, [0] * 31 + [1] * 2],
    "opposites": np.c_[COIN[:, :5], ~COIN[:, :5]],
    "all constant": np.full((200, 20), 0.1),
    "some constant": np.c_[COIN[:, :4], np.zeros((200, 9)), np.ones((200, 9))],
    "no entries": sparse.csr_array((200, 30)),
    "two rows": COIN[:2],
    "wide, with empty and repeated columns": sparse.random_array(
        (300, 900), density=0.003, rng=0
    ).tocsr()[:, RANDOM.integers(900, size=2000)],
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_columns_are_all_placed_and_give_a_working_network(name):
    structure = find(AWKWARD[name])
    for groups in structure.groups():
        assert sorted(name for group in groups for name in group) == sorted(structure.inputs)
    for parents in structure.parents:
        assert np.bincount(parents).min() >= min(2, len(parents))
    assert same(structure, find(AWKWARD[name]))
    assert BSNN(structure)(torch.ones(3, len(structure.inputs))).isfinite().all()


def test_a_search_carries_on_from_its_state(tmp_path):
    x, _ = draw_hierarchy(2000, [4] * 12, per_top=3)
    rows, first, second = Rows.from_arrays(x, np.arange(2000) % 2), PSA(top=4), PSA(top=4)
    first.start(rows, 0)
    first.step(0)
    torch.save(first.state_dict(), tmp_path / "state")
    second.start(rows, 0)
    second.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    second.step(1)
    assert same(second.result(), find(x, top=4))


def test_too_many_columns_are_refused_with_the_limit():
    with pytest.raises(InputError, match=r"up to 50,000 inputs.*has 50,001"):
        find(np.zeros((4, 50_001)))


def test_real_words_fall_into_topics(real_data):
    data = TextData(data_dir=real_data("ag_news"), words=1000)
    data.setup()
    groups = find_structure(PSA(), data.train).groups()[0]
    for pair in ({"red", "sox"}, {"prime", "minister"}, {"oil", "prices"}):
        assert any(pair <= set(group) for group in groups)
