"""Where training runs, at what precision, and with which random numbers."""

import ctypes
import hashlib
import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from flawline.support.errors import FlawlineError
from flawline.support.threads import A, B, spread

CPU = torch.device("cpu")
MOST_SIDE_BY_SIDE = 4  # Each holds the layers of one batch in memory.


def pick_device(name: str) -> torch.device:
    if name == "cpu":
        return CPU
    if reason := _find_cuda_error():
        if name == "cuda":
            raise FlawlineError(f"train.device is cuda, but {reason}. Use auto or cpu.")
        return CPU
    _make_cuda_repeatable()
    return torch.device("cuda")


def _find_cuda_error() -> str:
    """Why no GPU can be used, or an empty string. `is_available` is true even if torch has no kernels for it."""
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))  # none for ROCm
    capability = torch.cuda.get_device_capability()
    for kind, major, minor in targets:
        # Machine code (sm) runs only within its major version. PTX (compute) is compiled for any later GPU.
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return ""
    version = ".".join(map(str, capability))
    return (
        f"PyTorch {torch.__version__} has no kernels for this GPU's compute capability {version}"
        if targets
        else ""
    )


def _make_cuda_repeatable() -> None:
    """Many GPU kernels add in whatever order their threads finish, so a resumed run would drift from a straight one."""
    # cuBLAS gives repeatable results only with this setting.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # An operation that has no repeatable kernel still runs, and PyTorch names it in a warning.
    torch.use_deterministic_algorithms(True, warn_only=True)
    # That mode would also fill every new tensor, which only helps code that reads before it writes.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def autocast(device: torch.device, mixed: bool = True) -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is many times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=mixed and native)


def side_by_side(work: Callable[[A], B], batches: Iterable[A], device: torch.device = CPU) -> Iterator[B]:
    """`map` without gradients, for running a network over many batches.

    On a CPU the cores each take a batch. If they shared one, they would wait for each other after every layer.
    """
    work, cores = torch.no_grad()(work), torch.get_num_threads()
    threads = min(cores, MOST_SIDE_BY_SIDE)
    if threads == 1 or device.type != "cpu":
        return map(work, batches)
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(cores // threads,))
    return spread(work, batches, ahead=threads + 1, pool=pool)


def keep_memory() -> None:
    """Have glibc reuse freed activations, which it would unmap and fault in again. See benchmarks/allocator.py."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def seed_of(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def seed_globally(device: torch.device, *parts: object) -> None:
    """For dropout, which takes no generator. torch.manual_seed visits every backend, and takes longer than a small step."""
    (torch.cuda if device.type == "cuda" else torch.default_generator).manual_seed(seed_of(*parts))


def generator(*parts: object) -> torch.Generator:
    """Randomness derived from (seed, step, ...), so a resumed run draws what a straight one would."""
    return torch.Generator().manual_seed(seed_of(*parts))
