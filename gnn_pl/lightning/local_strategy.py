"""Lightning's DDP for the processes of one machine, with the gradients sent through memory."""

from typing import Any

import torch
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor
from torch.distributed import GradBucket

from gnn_pl.core import ranks
from gnn_pl.core.shared_memory import SharedMemory


class LocalStrategy(DDPStrategy):
    """DDP on the CPU, for ranks that are all on one machine."""

    def configure_ddp(self) -> None:
        super().configure_ddp()
        ranks.shared_memory = SharedMemory()
        model: Any = self.model
        model.register_comm_hook(ranks.shared_memory, _average)

    def teardown(self) -> None:
        if ranks.shared_memory:
            ranks.shared_memory.close()
        ranks.shared_memory = None
        super().teardown()


def _average(memory: SharedMemory, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer()
    if gradients.is_sparse:
        torch.distributed.all_reduce(gradients.div_(memory.ranks))
    else:
        memory.add_up(gradients, 1 / memory.ranks)
    future: torch.futures.Future[Tensor] = torch.futures.Future()
    future.set_result(gradients)
    return future
