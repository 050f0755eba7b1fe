"""The cores and memory that this process may use, within any cgroup's limits."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

MAX_DEFAULT_THREADS = 8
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


def _cgroup_values(name: str, controller: str = "") -> Iterator[str]:
    """The file's text in this process's cgroup and its parents. Version 2 has no controller."""
    lines = CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                if (path := CGROUP_ROOT / controller / folder / name).exists():
                    yield path.read_text().strip()
