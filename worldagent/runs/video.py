"""MP4 and GIF files that play in simulated real time."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import imageio.v2 as imageio
import numpy as np
from PIL import Image

from worldagent.errors import UserError
from worldagent.files import write_atomically

Frames = Sequence[np.ndarray]  # uint8 [H, W, 1 or 3]

MIN_SIDE = 192
MAX_GIF_FPS = 25  # Browsers slow down GIFs whose frames are much shorter.


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif") or path.is_dir():
        raise UserError(f"cannot write a video to {path}: name a file that ends in .mp4 or .gif")


def write_video(path: Path, frames: Frames, fps: float) -> None:
    data = encode_gif(frames, fps) if path.suffix.lower() == ".gif" else _encode_mp4(frames, fps)
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(data)


def _encode_mp4(frames: Frames, fps: float) -> bytes:
    with TemporaryDirectory() as folder:
        path = Path(folder, "video.mp4")
        options = ["-crf", "20", "-preset", "veryfast", "-movflags", "+faststart"]
        with imageio.get_writer(
            path, fps=fps, macro_block_size=2, quality=None, output_params=options
        ) as writer:
            for frame in frames:
                writer.append_data(_for_people(frame))
        return path.read_bytes()


def encode_gif(frames: Frames, fps: float, max_side: int | None = None) -> bytes:
    stride = math.ceil(fps / MAX_GIF_FPS)
    images = [Image.fromarray(_for_people(frame)) for frame in frames[::stride]]
    if max_side:
        for image in images:
            image.thumbnail((max_side, max_side))
    images = [image.quantize(method=Image.Quantize.FASTOCTREE) for image in images]
    # GIF counts hundredths of a second. Rounding the time stamps keeps the total true.
    stamps = 10 * np.round(np.arange(len(images) + 1) * stride / fps * 100)
    buffer = io.BytesIO()
    durations = np.diff(stamps).tolist()
    images[0].save(
        buffer, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0
    )
    return buffer.getvalue()


def _for_people(frame: np.ndarray) -> np.ndarray:
    """In colour, large enough to see, and with the even sides that H.264 needs."""
    if (zoom := math.ceil(MIN_SIDE / max(frame.shape[:2]))) > 1:
        frame = frame.repeat(zoom, 0).repeat(zoom, 1)
    height, width, colours = frame.shape
    return np.pad(frame, [(0, height % 2), (0, width % 2), (0, 3 - colours)], mode="edge")
