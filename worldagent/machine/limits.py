"""The cores and memory that this process may use, within any cgroup's limits."""

import math
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

MAX_DEFAULT_THREADS = 8
MAX_MEMORY_SHARE = 0.8
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        math.ceil(int(quota) / int(period))
        for quota, period in (text.split() for text in _cgroup_values("cpu.max"))
        if quota.isdigit()
    ]
    return min([cores or 1, *quotas])


def default_threads() -> int:
    return min(available_cores(), MAX_DEFAULT_THREADS)


def memory_limit() -> int:
    """In bytes."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [*_cgroup_values("memory.max"), *_cgroup_values("memory.limit_in_bytes", "memory")]
    return min([physical, *(int(text) for text in limits if text.isdigit())])


def tightest_limit() -> tuple[float, str]:
    """In bytes, and words that say whose limit it is."""
    return min((memory_limit(), "of this machine"), (_address_space_left(), "that ulimit leaves"))


def _address_space_left() -> float:
    """In bytes, under `ulimit -v` and `ulimit -d`, which count untouched memory too."""
    status = Path("/proc/self/status").read_text() if Path("/proc/self/status").exists() else ""
    left = math.inf
    for kind, name in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            used = re.search(rf"{name}:\s*(\d+) kB", status)
            left = min(left, max(0, limit - 1024 * int(used[1] if used else 0)))
    return left


def _cgroup_values(name: str, controller: str = "") -> Iterator[str]:
    """The file's text in this process's cgroup and its parents. Version 2 has no controller."""
    lines = CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                if (path := CGROUP_ROOT / controller / folder / name).exists():
                    yield path.read_text().strip()
