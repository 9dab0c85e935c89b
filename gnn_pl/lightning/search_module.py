"""The LightningModule that runs any search."""

import copy
import itertools
import json
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule

from gnn_pl.core.errors import require_count
from gnn_pl.core.structure import Structure
from gnn_pl.data.rows import Rows
from gnn_pl.methods.search import Search

# A step can take microseconds, so one of Lightning's batches is a round of many steps.
_ROUND_SECONDS = 0.1


class SearchModule(LightningModule):
    """Runs `search` on `rows` when a Trainer fits it for one epoch.

    Attributes:
        done: The number of steps taken.
        history: The objective after each step, or NaN for a search without one.
    """

    def __init__(self, search: Search, rows: Rows, seed: int = 0) -> None:
        super().__init__()
        require_count("seed", seed, least=0)
        self.automatic_optimization = False
        self.search, self.rows, self.seed = copy.deepcopy(search), rows, seed
        self._setting_names = [name for name in vars(search) if "_" not in (name[0], name[-1])]

    def setup(self, stage: str) -> None:
        began = time.perf_counter()
        self.search.start(self.rows, self.seed)
        require_count("A search's number of steps", self.search.steps)
        self.done, self.history = 0, np.full(self.search.steps, np.nan)
        self.seconds = time.perf_counter() - began

    def configure_optimizers(self) -> None:
        return None

    def train_dataloader(self) -> Iterator[int]:
        return itertools.count()

    def training_step(self, batch: int, batch_index: int) -> None:
        if self.done in self.search.stage_starts:
            self.search.split()
        began = time.perf_counter()
        stop = min(s for s in (*self.search.stage_starts, self.search.steps) if s > self.done)
        for index in range(self.done, stop):
            self.history[index], self.done = self.search.step(index), index + 1
            if time.perf_counter() - began > _ROUND_SECONDS:
                break
        self.seconds += time.perf_counter() - began
        self.trainer.should_stop = self.finished

    @property
    def finished(self) -> bool:
        """Whether the search has taken all of its steps."""
        return self.done == self.search.steps

    def structure(self) -> Structure:
        """Return the search's result, with the data's names, the settings and the history."""
        result = self.search.result()
        result.check_fits(self.rows.inputs, self.rows.task)
        settings = {name: getattr(self.search, name) for name in self._setting_names}
        settings |= self.search.chosen_ | {"search": type(self.search).__name__, "seed": self.seed}
        record = {"history": self.history[: self.done], "seconds": np.array(self.seconds)}
        if np.isfinite(objective := self.history[self.done - 1]):
            record["objective"] = result.findings.get("objective", np.array(objective))
        return replace(
            result,
            inputs=self.rows.inputs.names,
            outputs=self.rows.task.outputs,
            settings=json.loads(json.dumps(settings, default=_name_of)) | result.settings,
            findings=result.findings | record,
        )

    def get_extra_state(self) -> dict[str, Any]:
        history = torch.from_numpy(self.history[: self.done])
        return {"search": self.search.state_dict(), "history": history, "seconds": self.seconds}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.search.load_state_dict(state["search"])
        self.done, self.seconds = len(state["history"]), state["seconds"]
        self.history[: self.done] = state["history"].numpy()


def _name_of(value: Any) -> str:
    return str(getattr(value, "__qualname__", value))
