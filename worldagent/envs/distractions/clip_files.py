"""Background clips from a folder of videos or of image sequences."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageSequence

from worldagent.errors import UserError

VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm"}
IMAGES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}
MAX_FRAMES = 200
HELD_OUT_EVERY = 4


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
    except (OSError, RuntimeError, ValueError):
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
        except (OSError, Image.DecompressionBombError):
            raise UserError(f"cannot read the background image {path}") from None
