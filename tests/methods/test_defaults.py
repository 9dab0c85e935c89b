import numpy as np
import pytest

from gnn_pl import AdditiveNetwork, GroupNetwork, Run
from gnn_pl.formats.rules import Rules
from gnn_pl.methods.base import method_of
from tests.helpers import table, table_data


def table_with_training_rows(rows):
    x = np.random.default_rng(0).normal(size=(2, 2 * rows))
    data = table_data(table(a=x[0], b=x[1], y=x.sum(0)), "y")
    data.train = data.train.subset(np.arange(rows))
    return data


@pytest.mark.parametrize(
    ("kind", "optimizer", "sizes"),
    [
        (GroupNetwork, "adamw", {33: 17, 361: 91, 512: 128, 1025: 114}),
        (AdditiveNetwork, "adamw", {33: 17, 361: 91, 512: 128, 1025: 114}),
        (AdditiveNetwork, "muon", {33: 17, 361: 91, 512: 128, 1025: 205}),
    ],
)
def test_a_tables_last_batch_is_about_as_large_as_the_others(kind, optimizer, sizes):
    run = Run(data=table_with_training_rows(60), ensemble=1, progress=False)
    network = run.fit(kind, max_epochs=1).network
    for rows, size in sizes.items():
        data = table_with_training_rows(rows)
        assert method_of(network).defaults(network, data, optimizer).batch_size == size
    data.rules = Rules.of_revision(3)  # A stored run resumes with the size that it began with.
    assert method_of(network).defaults(network, data, optimizer).batch_size == 128
