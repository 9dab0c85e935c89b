import numpy as np
import pytest
import torch

from gnn_pl import Toy
from gnn_pl.formats.rules import Rules


def data_with_training_rows(rows, batch_size):
    data = Toy(batch_size=batch_size)
    data.setup()
    data.train = data.train.subset(np.arange(rows))
    return data


def sizes_of(batches):
    return [len(y) for _, y in batches]


@pytest.mark.parametrize(
    ("rows", "sizes"),
    [
        (3, [3]),
        (33, [17, 16]),
        (64, [32, 32]),
        (65, [32, 17, 16]),
        (79, [32, 24, 23]),
        (80, [32, 32, 16]),
    ],
)
def test_a_last_batch_under_half_full_takes_rows_from_the_one_before(rows, sizes):
    assert sizes_of(data_with_training_rows(rows, 32).train_dataloader()) == sizes


def test_a_stored_run_resumes_with_the_batches_that_it_began_with():
    data = data_with_training_rows(65, 32)
    data.rules = Rules.of_revision(3)
    assert sizes_of(data.train_dataloader()) == [32, 32, 1]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_every_process_gets_rows_in_every_step_and_no_row_comes_twice(ranks):
    for rows in range(ranks, 30):
        batches = data_with_training_rows(rows, 7).train_dataloader()
        batches.ranks, seen = ranks, []
        for batches.rank in range(ranks):
            batches.set_epoch(0)
            share = [x for x, _ in batches]
            assert len(share) == len(batches)
            assert all(len(x) for x in share)
            seen += share
        left_out = rows % 7 if rows % 7 < ranks else 0
        assert len(torch.cat(seen)) == len(torch.cat(seen).unique(dim=0)) == rows - left_out
