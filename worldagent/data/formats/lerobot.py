"""LeRobot's data sets, versions 2 and 3: tables in parquet, and cameras as MP4 files or images.

In version 2 an episode has its own files. In version 3 many share one, and a table says where.
"""

import io
import json
import math
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import imageio_ffmpeg
import numpy as np
from gymnasium import spaces
from PIL import Image

from worldagent.config.inherited import Values
from worldagent.config.schema import Config
from worldagent.data.formats.arrays import check_bytes, naming
from worldagent.data.formats.reader import Episode, StepReader, actions_in_range
from worldagent.errors import UserError, import_extra
from worldagent.files import read_text

INFO = Path("meta", "info.json")
MAX_METADATA_BYTES = 256 * 2**20
ACTION, STATE = "action", "observation.state"
REWARD, DONE, TRUNCATED, SUCCESS = "next.reward", "next.done", "next.truncated", "next.success"


def holds(path: Path) -> bool:
    return (path / INFO).is_file()


class Place(NamedTuple):
    """Where an episode is stored."""

    number: int
    length: int
    table: Path
    videos: dict[str, tuple[Path, float]]  # by camera, with the second at which it begins


class LeRobot(StepReader):
    def __init__(self, root: Path, config: Config) -> None:
        self.path, self.recording = root, {}
        self._parquet = import_extra("pyarrow.parquet", "LeRobot's format", "datasets")
        self._table = lru_cache(1)(self._read_table)
        text = read_text(root / INFO, MAX_METADATA_BYTES)
        with naming(root / INFO):
            self._info = info = json.loads(text)
            self._features: dict[str, Values] = info["features"]
            version = info["codebase_version"].partition(".")[0]
            if version not in ("v2", "v3"):
                raise UserError(f"it has LeRobot's format {version}; worldagent reads v2 and v3")
            if ACTION not in self._features:
                raise UserError(f"it has no feature named {ACTION!r}")
            self.layout = f"LeRobot {version}"
            self.describe(self._observation_space(), config, hidden="observation.environment_state")
            self._places = list(self._places_v2() if version == "v2" else self._places_v3())
            self.actions = actions_in_range(
                (place.table, self._columns(place, ACTION)[ACTION]) for place in self._places
            )
        self.rows = sum(place.length + 1 for place in self._places)
        videos = {path for place in self._places for path, _ in place.videos.values()}
        if absent := [path for path in videos if not path.is_file()]:
            raise UserError(f"{min(absent)} is missing")
        self.files = sorted({root / INFO, *(place.table for place in self._places), *videos})
        if REWARD not in self._features:
            self.why_no_rewards = f"{root} has no `{REWARD}`"

    def _observation_space(self) -> spaces.Dict:
        entries: list[tuple[str, spaces.Space[Any]]] = []
        # The robot's own state comes first, as in LeRobot's environments.
        for key in sorted(self._features, key=lambda key: (key != STATE, key)):
            dtype, shape = self._features[key]["dtype"], tuple(self._features[key]["shape"])
            check_bytes(8 * math.prod(shape), key)
            if not key.startswith("observation.") or dtype == "string":
                continue
            if dtype in ("video", "image"):
                shape = (*shape[1:], shape[0]) if shape[0] < shape[2] and shape[0] <= 4 else shape
                entries.append((key, spaces.Box(0, 255, (*shape[:2], 3), np.uint8)))
            else:
                entries.append((key, spaces.Box(-np.inf, np.inf, shape, np.float32)))
        return spaces.Dict(entries)

    @property
    def _cameras(self) -> list[str]:
        names = (entry.name for entry in self.senses.images)
        return [name for name in names if self._features[name]["dtype"] == "video"]

    def _places_v2(self) -> Iterator[Place]:
        text = read_text(index := self.path / "meta" / "episodes.jsonl", MAX_METADATA_BYTES)
        with naming(index):
            listed = [json.loads(line) for line in text.splitlines() if line.strip()]
            lengths = {int(each["episode_index"]): int(each["length"]) for each in listed}
        self._check_count(len(lengths), index)
        for number, length in sorted(lengths.items()):
            fields = {"episode_index": number, "episode_chunk": number // self._info["chunks_size"]}
            videos = {
                key: (self._file("video_path", video_key=key, **fields), 0.0)
                for key in self._cameras
            }
            yield Place(number, length, self._file("data_path", **fields), videos)

    def _places_v3(self) -> Iterator[Place]:
        folder, listed = self.path / "meta" / "episodes", []
        for path in sorted(folder.rglob("[!.]*.parquet")):
            with naming(path):
                names = self._parquet.read_schema(path).names
                wanted = tuple(name for name in names if not name.startswith("stats/"))
                listed += self._read_table(path, wanted).to_pylist()
        self._check_count(len(listed), folder)
        with naming(folder):
            for episode in sorted(listed, key=lambda each: each["episode_index"]):
                videos = {
                    key: (
                        self._file("video_path", video_key=key, **_shard(episode, f"videos/{key}")),
                        episode[f"videos/{key}/from_timestamp"],
                    )
                    for key in self._cameras
                }
                table = self._file("data_path", **_shard(episode, "data"))
                yield Place(episode["episode_index"], episode["length"], table, videos)

    def _check_count(self, listed: int, where: Path) -> None:
        if listed != (total := self._info["total_episodes"]):
            raise UserError(f"it counts {total:,} episodes, but {where} lists {listed:,}")

    def _file(self, template: str, **fields: Any) -> Path:
        """str.format would let a template read attributes, and pad to any width."""
        name = re.sub(
            r"{(\w+)(?::(0\d?d))?}",
            lambda field: format(fields[field[1]], field[2] or ""),
            self._info[template],
        )
        if Path(name).anchor or ".." in Path(name).parts:
            raise UserError(f"its {template} leads out of the data set")
        return self.path / name

    def _read_table(self, path: Path, names: tuple[str, ...]) -> Any:
        with self._parquet.ParquetFile(path) as file:
            stored = file.metadata
            groups = map(stored.row_group, range(stored.num_row_groups))
            check_bytes(sum(group.total_byte_size for group in groups), "it")
            check_bytes(8 * stored.num_rows * len(names), "it")
            if absent := set(names).difference(file.schema_arrow.names):
                raise UserError(f"it has no column named {min(absent)!r}")
            # `read` takes a name with dots for a path into a nested column too.
            return file.read(names).select(names)

    def _columns(self, place: Place, *names: str) -> dict[str, Any]:
        """Of one episode. Images are decoded as they are asked for."""
        with naming(place.table):
            table = self._table(place.table, ("episode_index", "frame_index", *names))
            rows = np.flatnonzero(table["episode_index"].to_numpy() == place.number)
            order = table["frame_index"].take(rows).to_numpy()
            if len(rows) != place.length or (np.diff(np.sort(order)) != 1).any():
                raise UserError(
                    f"episode {place.number} should have {place.length} frames in a row, "
                    f"but has {len(rows)} with {len(set(order))} different indices"
                )
            own = table.take(rows[order.argsort()])
            return {name: self._values(name, own[name].to_pylist()) for name in names}

    def _values(self, name: str, stored: list[Any]) -> Any:
        feature = self._features[name]
        if feature["dtype"] == "image":
            return (_decoded(each["bytes"]) for each in stored)
        is_whole = name == ACTION and not feature["dtype"].startswith("float")
        values = np.array(stored, np.int64 if is_whole else np.float64)
        if values.size != len(stored) * math.prod(feature["shape"]):
            raise UserError(f"{name} has rows of shape {values.shape[1:]}, not {feature['shape']}")
        return values.reshape(len(stored), *feature["shape"])

    def episodes(self) -> Iterator[Episode]:
        entries = (each.name for each in self.senses.images + self.senses.vectors)
        names = [name for name in entries if name not in self._cameras]
        names += [n for n in (ACTION, REWARD, DONE, TRUNCATED, SUCCESS) if n in self._features]
        with ExitStack() as playing:
            fps = self._info["fps"]
            players = {key: playing.enter_context(closing(Player(fps))) for key in self._cameras}
            for place in self._places:
                columns = self._columns(place, "timestamp", *names)
                for key, (path, start) in place.videos.items():
                    columns[key] = players[key].frames(path, start + columns["timestamp"].ravel())
                last = {n: columns[n][-1:].any() for n in (DONE, TRUNCATED, SUCCESS) if n in names}
                # `done` is set at a time limit too, which only the other two flags can tell.
                is_cut = last.get(TRUNCATED, not last.get(SUCCESS, True))
                terminal = bool(last.get(DONE) and not is_cut)
                name = f"{place.table}, episode {place.number}"
                yield Episode(name, columns, columns[ACTION], columns.get(REWARD), terminal)


def _shard(episode: Values, prefix: str) -> Values:
    return {name: episode[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}


def _decoded(picture: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(picture), formats=["PNG", "JPEG"]).convert("RGB"))


class Player:
    """Of one camera. It plays a file on from episode to episode, so each is decoded once."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._path: Path | None = None
        self._stream: Generator[Any] | None = None
        self._index, self._shape = -1, (0, 0, 3)  # of the frame in `_pixels`
        self._pixels: Any = None

    def frames(self, path: Path, seconds: np.ndarray) -> Iterator[np.ndarray]:
        with naming(path):
            for wanted in np.rint(seconds * self._fps).astype(int):
                if wanted < 0:
                    raise UserError("a timestamp in it is negative")
                if path != self._path or wanted < self._index:
                    self._open(path)
                assert self._stream
                while self._index < wanted:
                    self._pixels, self._index = next(self._stream, None), self._index + 1
                    if self._pixels is None:
                        raise UserError(f"it ends after {self._index} frames, before its episodes")
                yield np.frombuffer(self._pixels, np.uint8).reshape(self._shape)

    def _open(self, path: Path) -> None:
        self.close()
        # As MP4 and nothing else, since ffmpeg would also follow a playlist by that name.
        before = ["-f", "mp4", "-xerror", "-err_detect", "explode"]
        after = ["-vf", f"fps={float(self._fps)}"]
        self._stream = imageio_ffmpeg.read_frames(
            f"file:{path}", input_params=before, output_params=after
        )
        try:
            width, height = next(self._stream)["size"]
        except OSError:
            raise UserError("it is torn, or is no MP4 file") from None
        self._path, self._index, self._shape = path, -1, (height, width, 3)

    def close(self) -> None:
        if self._stream:
            self._stream.close()
