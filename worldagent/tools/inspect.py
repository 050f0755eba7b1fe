"""Shows recorded episodes as training would read them."""

from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as imageio
import numpy as np

from worldagent.config.resolve import inherit
from worldagent.config.schema import Config
from worldagent.data.formats import Dataset
from worldagent.data.on_disk import new_replay
from worldagent.data.replay import Replay
from worldagent.data.surveys import summarise
from worldagent.errors import UserError, notify
from worldagent.files import write_atomically
from worldagent.runs.video import write_video
from worldagent.training import recorded
from worldagent.training.memory import check_memory

SHEET_EPISODES, SHEET_MOMENTS = 8, 10
TILE_SIDE = 96  # px, at least
VIDEO_FRAMES, VIDEO_FPS = 1000, 20
SAMPLED_FRAMES = 1000
LISTED_VALUES = 8


def inspect(config: Config, out: Path | None) -> str:
    """`out` gets a contact sheet or a video of the frames that an agent would see."""
    assert config.data
    dataset = Dataset(config.data, config)
    config = inherit(config, recorded=dataset.facts, say=lambda _: None)
    spec = dataset.spec(config)
    if out and not spec.images:
        raise UserError(f"{dataset.name} is read as states, so there is no picture for --out")
    check_memory(config, spec, resuming=True)
    replay = new_replay(config, spec, config.replay.capacity)
    has_rewards = recorded.fill(replay, dataset, config)
    counts, _, returns = summarise(replay, has_rewards=has_rewards).partition("\nreturn: ")
    lines = {
        "layout": dataset.layout,
        "holds": f"{counts}, {replay.columns['terminal'].sum():,} terminal states",
        **dict(_parts(dataset, replay)),
        "leaves out": ", ".join(dataset.senses.left_out) if dataset.senses else "",
        "actions": _actions(dataset),
        "return": returns or "not known, so this data can be imitated",
        "environment": _environment(dataset),
    }
    if out:
        _write_picture(replay, out)
        notify(f"Wrote {out}")
    return "\n".join(f"{name:<12} {text}" for name, text in lines.items() if text)


def _parts(dataset: Dataset, replay: Replay) -> Iterator[tuple[str, str]]:
    sample = np.linspace(0, replay.count - 1, SAMPLED_FRAMES).astype(int)
    for name, shape in dataset.observation_shape.items():
        text = " x ".join(map(str, shape))
        text += f" from {dataset.senses.sources[name]}" if dataset.senses else ""
        if name in replay.spec.images:
            frames = replay.observations(sample)[name]
            yield name, f"{text}, seen at {frames.shape[2]} px; {frames.min()} to {frames.max()}"
        else:
            values = replay.columns[f"observation.{name}"][: replay.count]
            yield name, f"{text}; {_span(values.min(0), values.max(0))}"


def _actions(dataset: Dataset) -> str:
    actions = dataset.actions
    return f"{actions}; " + (_span(*actions.bounds) if actions.bounds else "in unknown units")


def _span(low: np.ndarray, high: np.ndarray) -> str:
    if np.size(low) > LISTED_VALUES:
        return f"{np.min(low):.4g} to {np.max(high):.4g}"
    ends = zip(np.ravel(low), np.ravel(high), strict=True)
    return ", ".join(f"{least:.4g} to {most:.4g}" for least, most in ends)


def _environment(dataset: Dataset) -> str:
    try:
        settings = dataset.environment() | dataset.recording
    except UserError as error:
        return str(error)
    return ", ".join(f"{name} {value}" for name, value in settings.items() if value)


def _write_picture(replay: Replay, out: Path) -> None:
    """A sheet has a row for each of some episodes, from its start to its end."""
    episode = replay.episode[: replay.count]
    firsts = np.unique(episode)
    chosen = np.unique(np.linspace(0, len(firsts) - 1, SHEET_EPISODES).astype(int))
    episodes = [np.flatnonzero(episode == first) for first in firsts[chosen]]
    if out.suffix.lower() != ".png":
        rows = np.concatenate(episodes)[:VIDEO_FRAMES]
        write_video(out, list(np.concatenate(_tiles(replay, rows), axis=2)), VIDEO_FPS)
        return
    moments = (rows[np.linspace(0, len(rows) - 1, SHEET_MOMENTS).astype(int)] for rows in episodes)
    sheet = np.vstack([np.hstack(list(each)) for rows in moments for each in _tiles(replay, rows)])
    out.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(out) as file:
        imageio.imwrite(file, sheet, extension=".png")


def _tiles(replay: Replay, rows: np.ndarray) -> list[np.ndarray]:
    """[N, side, side, 3] for each camera, enlarged and with a dark edge."""
    tiles, seen = [], replay.observations(rows)
    for name, (_, side, _, colours) in replay.spec.images.items():
        frames = seen[name][:, -1][..., [0, 1, 2] if colours >= 3 else [0, 0, 0]]
        zoom = -(-TILE_SIDE // side)
        tiles.append(np.pad(frames.repeat(zoom, 1).repeat(zoom, 2), [[0], [1], [1], [0]]))
    return tiles
