"""metrics.jsonl, which is the record, and the same for TensorBoard."""

import io
import json
import shutil
import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from worldagent.errors import notify
from worldagent.files import write_text_atomically
from worldagent.runs.folder import RunFolder
from worldagent.runs.video import Frames, encode_gif, write_video

GIF_SIDE = 192
HISTOGRAM_BINS = 40


class LogPosition(NamedTuple):
    """How far the logs reached when a checkpoint was made."""

    metrics_bytes: int = 0
    next_steps: int = 0
    seconds: float = -1


class Logger:
    """Opening it cuts the logs back to `position`.

    Events are written in the calling thread: SummaryWriter's own thread would die of a full disk
    with a traceback, and leave events unwritten at a checkpoint.
    """

    def __init__(self, folder: RunFolder, position: LogPosition) -> None:
        self._folder = folder
        _cut_back(folder, position)
        self._metrics = folder.metrics.open("ab")
        # TensorBoard reads event files in the order of their names.
        self._events = RecordWriter(
            (folder.path / f"events.out.tfevents.{time.time():.6f}").open("wb")
        )
        self._write(0, file_version="brain.Event:2")
        self._write(position.next_steps, session_log=SessionLog(status=SessionLog.START))

    def row(self, steps: int, counters: dict[str, float], values: dict[str, Any]) -> None:
        """`steps` is the x-axis. Counters and lists go to metrics.jsonl alone."""
        self._metrics.write(json.dumps(counters | values).encode() + b"\n")
        self._metrics.flush()
        for name, value in values.items():
            if not isinstance(value, list):
                self._write(steps, summary=summary.scalar(name, value))
        self._events.flush()

    def text(self, steps: int, name: str, text: str) -> None:
        self._write(steps, summary=summary.text(name, text))

    def video(self, steps: int, frames: Frames, fps: float) -> None:
        write_video(self._folder.video(steps), frames, fps)
        # TensorBoard plays a GIF that is logged as an image.
        self._image(steps, "eval/video", encode_gif(frames, fps, GIF_SIDE))

    def pictures(
        self, steps: int, images: dict[str, np.ndarray], histograms: dict[str, np.ndarray]
    ) -> None:
        for name, pixels in images.items():
            buffer = io.BytesIO()
            Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(buffer, "PNG")
            self._image(steps, name, buffer.getvalue())
        for name, values in histograms.items():
            self._write(steps, summary=summary.histogram(name, values, HISTOGRAM_BINS))

    def position(self, steps: int) -> LogPosition:
        self._events.flush()
        return LogPosition(self._folder.metrics.stat().st_size, steps + 1)

    def close(self) -> None:
        # Whatever matters was flushed; on a full disk, closing would only repeat the error.
        for file in (self._metrics, self._events):
            with suppress(OSError):
                file.close()
        with suppress(OSError):
            self._folder.update_record(metrics_bytes=self._folder.metrics.stat().st_size)

    def _image(self, steps: int, name: str, encoded: bytes) -> None:
        width, height = Image.open(io.BytesIO(encoded)).size
        image = Summary.Image(
            height=height, width=width, colorspace=3, encoded_image_string=encoded
        )
        self._write(steps, summary=Summary(value=[Summary.Value(tag=name, image=image)]))

    def _write(self, steps: float, **content: Any) -> None:
        event = Event(wall_time=time.time(), step=int(steps), **content)
        self._events.write(event.SerializeToString())


def _cut_back(folder: RunFolder, position: LogPosition) -> None:
    """By each row's clock: a file that was edited or saved again has its rows at other bytes."""
    rows = folder.read_metrics()
    kept = "".join(
        json.dumps(row) + "\n"
        for row in rows
        if row and row["seconds"] <= round(position.seconds, 3)
    )
    if len(kept) < position.metrics_bytes:
        notify(f"{folder.metrics} has lost rows, so the run's curves will have a gap.")
        if None in rows:
            copy = folder.metrics.with_stem(f"metrics-damaged-{time.time():.0f}")
            notify(f"Its damaged lines are kept in {shutil.copy(folder.metrics, copy)}.")
        folder.update_record(lost_metrics=True)
    folder.update_record(metrics_bytes=len(kept))
    write_text_atomically(folder.metrics, kept)
