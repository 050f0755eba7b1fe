"""The clips that environments may show: a folder's, or drifting textures behind moving shapes."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageSequence

from worldagent.errors import UserError
from worldagent.seeds import derive_seed

FRAMES = 120
SHAPES = 6
TEXTURE_CELLS = (4, 10, 28)  # across the texture, which is two frames wide
PROCEDURAL_CLIPS = 60
MAX_SIZE = 128
CACHE_BYTES = 200 * 2**20

VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm"}
IMAGES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}
MAX_FRAMES = 200
HELD_OUT_EVERY = 4

# It warns of each video that is read at another size than its own.
logging.getLogger("imageio_ffmpeg").setLevel(logging.ERROR)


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
        kept = CACHE_BYTES // ((FRAMES if folder is None else MAX_FRAMES) * 3 * size**2)
        self.clip: Callable[[int], np.ndarray] = lru_cache(kept)(lambda index: makers[index]())


def draw_clip(seed: int, size: int) -> np.ndarray:
    """uint8 [FRAMES, size, size, 3]. At another size, a seed gives the same scene."""
    random = np.random.default_rng(seed)
    time = np.linspace(0, 1, FRAMES)[:, None]
    texture = _texture(random, 2 * size)
    pan = _wander(random, time, turns=0.7) * size
    clip = np.stack([texture[y : y + size, x : x + size] for y, x in pan.astype(int)])
    axis = np.linspace(0, 1, size, dtype=np.float32)
    for _ in range(SHAPES):
        centre, radii = _wander(random, time, turns=1.2), random.uniform(0.03, 0.16, 2)
        away = np.square((axis - centre[..., None]) / radii[:, None], dtype=np.float32)
        outline = np.add if random.random() < 0.5 else np.maximum  # an ellipse or a box
        clip[outline(away[:, 0, :, None], away[:, 1, None, :]) < 1] = random.integers(256, size=3)
    return clip


def _wander(random: np.random.Generator, time: np.ndarray, turns: float) -> np.ndarray:
    """A smooth path [T, 2] in the unit square."""
    angle = 2 * np.pi * (random.uniform(0.3, 1, 2) * turns * time + random.random(2))
    return (1 + np.sin(angle)) / 2


def _texture(random: np.random.Generator, size: int) -> np.ndarray:
    tint = random.uniform(50, 205, 3)
    layers = []
    for cells in TEXTURE_CELLS:
        noise = random.normal(0, 60, (cells, cells, 1)) + random.normal(0, 35, (cells, cells, 3))
        coarse = Image.fromarray((tint + noise).clip(0, 255).astype(np.uint8))
        layers.append(np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC)))
    return np.mean(layers, axis=0).astype(np.uint8)


def find_clips(root: Path, *, held_out: bool) -> list[Path]:
    """Those for evaluation or those for training. No clip is in both."""
    if not root.is_dir():
        raise UserError(f"distraction.backgrounds: {root} is not a folder")
    part = "val" if held_out else "train"
    if (root / "train").is_dir() and (root / "val").is_dir():
        return _some(_walk(root / part), root / part)
    # DAVIS keeps masks beside its frames, and lists its own split.
    frames = root / "JPEGImages"
    clips = _some(_walk(frames if frames.is_dir() else root), root)
    if listings := sorted(root.glob(f"ImageSets/*/{part}.txt")):
        names = listings[-1].read_text(errors="replace").split()
        if listed := [clip for clip in clips if clip.name in names]:
            return listed
    # By name, since DAVIS may hold one clip in several resolutions.
    name_of = {clip: clip.name if frames.is_dir() else str(clip) for clip in clips}
    names = list(dict.fromkeys(name_of.values()))
    if len(names) < 2:
        raise UserError(f"{root} holds one clip; training and evaluation each need their own")
    chosen = set(names[::HELD_OUT_EVERY])
    return [clip for clip in clips if (name_of[clip] in chosen) == held_out]


def read_clip(clip: Path, size: int, max_frames: int = MAX_FRAMES) -> np.ndarray:
    """Its first frames, uint8 [T, size, size, 3]."""
    reader = _video_frames if clip.suffix.lower() in VIDEOS and clip.is_file() else _image_frames
    try:
        return np.stack(list(islice(reader(clip, size), max_frames)))
    except UserError:
        raise
    except OSError, RuntimeError, ValueError:
        raise UserError(f"cannot read the background clip {clip}") from None


def _some(clips: list[Path], folder: Path) -> list[Path]:
    if not clips:
        raise UserError(f"{folder} holds no video and no folder of images")
    return clips


def _walk(root: Path) -> list[Path]:
    clips, seen = [], set()
    for name, folders, _ in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(each for each in folders if not each.startswith((".", "__MACOSX")))
        videos = _files(folder, VIDEOS | {".gif"})
        # Pictures beside videos are thumbnails.
        clips += videos or ([folder] if _files(folder, IMAGES) else [])
    return clips


def _files(folder: Path, suffixes: set[str]) -> list[Path]:
    """With 2.png before 10.png."""
    paths = [p for p in folder.iterdir() if p.suffix.lower() in suffixes and p.name[0] != "."]
    return sorted(
        filter(Path.is_file, paths),
        key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name),
    )


def _video_frames(path: Path, size: int) -> Iterator[np.ndarray]:
    scaling = ["-vf", f"scale={size}:{size}:flags=area", "-frames:v", str(MAX_FRAMES)]
    frames = imageio_ffmpeg.read_frames(str(path.resolve()), output_params=scaling)
    with closing(frames):
        for data in islice(frames, 1, None):  # The first item describes the video.
            yield np.frombuffer(data, np.uint8).reshape(size, size, 3)


def _image_frames(clip: Path, size: int) -> Iterator[np.ndarray]:
    for path in _files(clip, IMAGES) if clip.is_dir() else [clip]:
        try:
            with Image.open(path) as image:
                image.draft("RGB", (size, size))
                for frame in ImageSequence.Iterator(image):
                    yield np.asarray(frame.convert("RGB").resize((size, size)))
        except OSError, Image.DecompressionBombError:
            raise UserError(f"cannot read the background image {path}") from None
