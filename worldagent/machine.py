"""What this computer offers: device, precision, cores, memory and a compiler."""

import ctypes
import math
import os
import platform
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import joblib
import psutil
import torch

from worldagent.config.schema import Config
from worldagent.errors import notify, unknown

MAX_DEFAULT_THREADS = 8
MAX_MEMORY_SHARE = 0.8
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Hardware(NamedTuple):
    device: torch.device
    bf16: bool
    threads: int

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"


def choose_hardware(config: Config) -> Hardware:
    gpus = [f"cuda:{index}" for index in range(0 if config.device == "cpu" else usable_gpus())]
    choices = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
    if config.device not in choices:
        raise unknown("or absent device", config.device, choices)
    automatic = "cuda" if gpus else "cpu"
    device = torch.device(automatic if config.device == "auto" else config.device)
    precision = config.runtime.precision
    bf16 = _has_bf16(device) if precision == "auto" else precision == "bf16"
    return Hardware(device, bf16, config.threads or min(available_cores(), MAX_DEFAULT_THREADS))


@cache
def usable_gpus() -> int:
    """A driver that is too old still counts its devices."""
    with warnings.catch_warnings(action="ignore"):
        count = torch.cuda.device_count()
        if count and not torch.cuda.is_available():
            notify("The NVIDIA driver does not work with this build of torch, so the CPU is used.")
            return 0
    return count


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


def available_cores() -> int:
    """joblib knows of the affinity and of a container's quota, but not of a nested cgroup's."""
    quotas = (text.split() for text in _cgroup_values("cpu.max"))
    nested = (math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())
    return min([joblib.cpu_count(), *nested])


def memory_limit() -> int:
    """In bytes. psutil does not know of a cgroup's limit."""
    limits = [*_cgroup_values("memory.max"), *_cgroup_values("memory.limit_in_bytes", "memory")]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def tightest_limit() -> tuple[float, str]:
    """In bytes, and words that say whose limit it is."""
    return min((memory_limit(), "of this machine"), (_address_space_left(), "that ulimit leaves"))


def _address_space_left() -> float:
    """In bytes, under Linux's `ulimit -v` and `ulimit -d`, which count untouched memory too."""
    if sys.platform != "linux":
        return math.inf
    process = psutil.Process()
    used = process.memory_info()
    limits = [
        (process.rlimit(psutil.RLIMIT_AS)[0], used.vms),
        (process.rlimit(psutil.RLIMIT_DATA)[0], used.data),
    ]
    left = (max(0, limit - taken) for limit, taken in limits if limit != psutil.RLIM_INFINITY)
    return min(left, default=math.inf)


def _cgroup_values(name: str, controller: str = "") -> Iterator[str]:
    """The file's text in this process's cgroup and its parents. Version 2 has no controller."""
    lines = CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                if (path := CGROUP_ROOT / controller / folder / name).exists():
                    yield path.read_text().strip()


def find_cpp_compiler() -> str | None:
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return shutil.which(os.environ.get("CXX", usual))
