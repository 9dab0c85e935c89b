"""The commands: config in, library calls out. Only this package imports Hydra."""

from gnn_pl.cli.launch import launch


def train() -> None:
    launch("train")


def search() -> None:
    launch("search")


def predict() -> None:
    launch("predict")


def evaluate() -> None:
    launch("evaluate")


def export() -> None:
    launch("export")


def report() -> None:
    launch("report")
