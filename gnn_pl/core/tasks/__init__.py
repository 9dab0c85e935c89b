"""The kinds of task. Each is one class, which knows its targets, loss, scores and predictions."""

from gnn_pl.core.tasks.base import TASKS, Task
from gnn_pl.core.tasks.classes import Classes
from gnn_pl.core.tasks.labels import Labels
from gnn_pl.core.tasks.regression import Regression

__all__ = ["TASKS", "Classes", "Labels", "Regression", "Task"]
