"""The device, threads and memory that torch works with. These are global, so the caller gets its own back."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from neurosim.engine.runner import thread_count
from neurosim.errors import InputError
from neurosim.training.settings import Settings

# From glibc's malloc.h, and the values that it works with when left alone.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}


@contextmanager
def torch_session(settings: Settings) -> Iterator[torch.device]:
    device, before, cudnn = _device(settings.device), torch.get_num_threads(), torch.backends.cudnn
    torch.set_num_threads(before if settings.threads is None else thread_count(settings.threads))
    try:
        with cudnn.flags(enabled=cudnn.enabled, deterministic=True), _reusing_memory():
            yield device
    except torch.OutOfMemoryError:
        raise InputError("the device is out of memory. Lower --batch-size or --steps.") from None
    finally:
        torch.set_num_threads(before)


def _device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise InputError(f"--device {name} is unknown. Choose cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"--device {name}: PyTorch {torch.__version__} finds {torch.cuda.device_count()} CUDA device(s). "
            "Install its CUDA build, or use --device cpu."
        )
    return torch.device(kind, int(index)) if index else torch.device(kind)


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """glibc hands each large tensor back to the system, and faulting it in again takes half of STBP's time."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        for option, value in _USUAL.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def check_memory(what: str, n_bytes: int, remedy: str) -> None:
    """Memory is granted before it is there, so without this the system would end the process with no message."""
    if hasattr(os, "sysconf") and n_bytes > (present := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise InputError(f"{what} needs {n_bytes / 1e9:,.0f} GB, and the machine has {present / 1e9:,.0f} GB. {remedy}")


def seeded(device: torch.device | str, *keys: int) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
