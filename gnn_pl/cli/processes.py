"""Running one job in several processes on this machine, as torchrun would.

Lightning's own `ddp` starts the command again for each rank, which inside a multirun runs the whole
sweep again. Here every rank is handed the one job, with its folder and its settings.
"""

import logging.config
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.multiprocessing.spawn import ProcessException, spawn

from gnn_pl.cli.messages import USER_ERRORS, explain
from gnn_pl.cli.start import JobRequest
from gnn_pl.core.alerts import DataWarning
from gnn_pl.core.errors import InputError


def run_processes(work: Callable[[JobRequest], float], job: JobRequest, count: int) -> float:
    """Run `work` on `count` ranks, and return rank 0's result. If any rank fails, all stop."""
    # A joblib worker's default start method does not exist in the processes that it starts.
    multiprocessing.set_start_method("spawn", force=True)
    variables = {
        "TORCHELASTIC_RUN_ID": str(os.getpid()),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_network_port()),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
    }
    outcomes: Any = multiprocessing.SimpleQueue()
    threads = max(torch.get_num_threads() // count, 1)
    previous_handler = signal.signal(signal.SIGTERM, _raise_sigterm)
    ranks = spawn(_run_rank, (work, job, variables, threads, outcomes), count, join=False)
    try:
        while not ranks.join():
            pass
    except ProcessException:
        if outcomes.empty():
            raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        for process in ranks.processes:
            process.kill()
            process.join()
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return float(outcome)


def _raise_sigterm(*_: Any) -> None:
    raise SIGTERMException


def _run_rank(
    rank: int,
    work: Callable[[JobRequest], float],
    job: JobRequest,
    variables: dict[str, str],
    threads: int,
    outcomes: Any,
) -> None:
    # torch sends this signal when the parent dies, and a background shell would have it ignored.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
    torch.set_num_threads(threads)
    if rank == 0:
        logging.config.dictConfig(job.logging)
    warnings.simplefilter("ignore", DataWarning)  # They are logged.
    try:
        result = work(job)
    except (*USER_ERRORS, SIGTERMException) as error:
        outcomes.put(InputError(explain(error)) if isinstance(error, USER_ERRORS) else error)
        sys.exit(1)
    if rank == 0:
        outcomes.put(result)
