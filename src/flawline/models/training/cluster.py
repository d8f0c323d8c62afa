"""One training over several processes, when started by torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import nn


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def distribute(net: nn.Module, device: torch.device) -> nn.Module:
    """Average gradients over the processes."""
    if size() == 1:
        return net
    return nn.parallel.DistributedDataParallel(net, device_ids=[device] if device.type == "cuda" else None)


def wait_for_all() -> None:
    if size() > 1:
        dist.barrier()


def average(values: torch.Tensor) -> torch.Tensor:
    if size() > 1:
        dist.all_reduce(values)
    return values / size()
