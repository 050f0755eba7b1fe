"""The clips that one environment may show."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from worldagent.envs.distractions.clip_files import MAX_FRAMES, find_clips, read_clip
from worldagent.envs.distractions.procedural import draw_clip
from worldagent.seeds import derive_seed

PROCEDURAL_CLIPS = 60
MAX_SIZE = 128
CACHE_BYTES = 160 * 2**20


class Backgrounds:
    """The first `count` clips, or all. Each is made when first shown, and the latest are kept."""

    def __init__(self, folder: str | None, count: int | None, size: int, *, held_out: bool) -> None:
        size = min(size, MAX_SIZE)
        makers: list[Callable[[], np.ndarray]]
        if folder is None:
            purpose = "evaluation background" if held_out else "training background"
            seeds = (derive_seed(0, purpose, index) for index in range(count or PROCEDURAL_CLIPS))
            makers = [partial(draw_clip, seed, size) for seed in seeds]
        else:
            clips = find_clips(Path(folder).expanduser(), held_out=held_out)[:count]
            for clip in clips:
                read_clip(clip, size, max_frames=1)  # A bad one is named before the run begins.
            makers = [partial(read_clip, clip, size) for clip in clips]
        self.count = len(makers)
        kept = CACHE_BYTES // (MAX_FRAMES * 3 * size**2)
        self.clip: Callable[[int], np.ndarray] = lru_cache(kept)(lambda index: makers[index]())
