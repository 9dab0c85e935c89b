"""Three real processes, whose tensors are larger than the memory that they share."""

import pytest
import torch
import torch.distributed as dist

from gnn_pl.core import shared_memory

RANKS = 3


def rank_main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    shared_memory.CAPACITY = 64
    memory = shared_memory.SharedMemory()
    torch.manual_seed(0)
    for shape in [(), (2,), (16,), (17,), (5, 31)] * 20:
        for dtype in (torch.float32, torch.float64, torch.bfloat16):
            everyones = torch.randint(-9, 9, (RANKS, *shape)).to(dtype)
            own = everyones[rank].clone()
            assert torch.equal(memory.gather(own), everyones)
            memory.add_up(own, 0.5)
            assert torch.equal(own, everyones.sum(0) / 2)
    if rank != 1:
        with pytest.raises(RuntimeError, match="Another process"):
            memory.add_up(torch.ones(3))
    memory.close()
    dist.destroy_process_group()


@pytest.mark.slow
def test_sums_and_gathers_are_exact_and_nobody_waits_for_a_rank_that_has_left(tmp_path):
    torch.multiprocessing.spawn(rank_main, (tmp_path / "store",), nprocs=RANKS)
