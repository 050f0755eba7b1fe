"""Device, precision and threads."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from worldagent.config.schema import Config
from worldagent.errors import unknown
from worldagent.machine.limits import default_threads

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Hardware(NamedTuple):
    device: torch.device
    bf16: bool
    threads: int

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"


def choose_hardware(config: Config) -> Hardware:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
    if config.device not in choices:
        raise unknown("or absent device", config.device, choices)
    automatic = "cuda" if gpus else "cpu"
    device = torch.device(automatic if config.device == "auto" else config.device)
    precision = config.runtime.precision
    bf16 = _has_bf16(device) if precision == "auto" else precision == "bf16"
    return Hardware(device, bf16, config.threads or default_threads())


def _has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only native instructions count."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Stop glibc from handing back each update's buffers, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
