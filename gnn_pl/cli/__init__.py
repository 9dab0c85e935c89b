"""The entry points of the commands, such as `gnn-train`."""

from functools import partial

from gnn_pl.cli.launch import launch

train = partial(launch, "train")
search = partial(launch, "search")
predict = partial(launch, "predict")
evaluate = partial(launch, "evaluate")
export = partial(launch, "export")
report = partial(launch, "report")
