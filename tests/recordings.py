"""Episodes whose every value says which row it belongs to, written in each tool's layout."""

import h5py
import numpy as np

from worldagent.config.schema import Config
from worldagent.data.formats import Dataset
from worldagent.data.replay import Replay


def counted(rows=6, start=0, *, terminal=False, side=32):
    """Frame t is all start + t. The action and reward that led to it are t / 128 and t / 2."""
    t = np.arange(rows)
    return {
        "image": np.broadcast_to(start + t[:, None, None, None], (rows, side, side, 3)).astype("u1")
        + np.array([0, 1, 2], "u1"),
        "action": np.stack([t, -t], 1).astype(np.float32) / 128,
        "reward": t.astype(np.float32) / 2,
        "discount": np.where(terminal & (t == rows - 1), 0, 1).astype(np.float32),
    }


def dreamer(folder, episodes):
    for index, episode in enumerate(episodes):
        t, ended = np.arange(len(episode["reward"])), episode["discount"] == 0
        flags = {"is_first": t == 0, "is_last": t == t[-1], "is_terminal": ended}
        columns = {name: episode[name] for name in ("image", "action", "reward")}
        np.savez_compressed(folder / f"{index}.npz", **columns, **flags)


def old_dreamer(folder, episodes):
    for index, episode in enumerate(episodes):
        halved = {n: v if n == "image" else v.astype(np.float16) for n, v in episode.items()}
        np.savez(folder / f"{index}.npz", **halved, height=episode["reward"])


def v_d4rl(folder, episodes):
    with h5py.File(folder / "shard.hdf5", "w") as file:
        for name in ("action", "reward", "discount"):
            file[name] = np.concatenate([episode[name] for episode in episodes])
        file["observation"] = np.concatenate([e["image"] for e in episodes]).transpose(0, 3, 1, 2)
        file["step_type"] = np.concatenate(
            [[0.0, *[1] * (len(e["reward"]) - 2), 2] for e in episodes]
        )


def _columns(episode):
    return {"action": episode["action"]} | {n: episode[n][:, None] for n in ("reward", "discount")}


def drq(folder, episodes):
    for index, episode in enumerate(episodes):
        frames = episode["image"].transpose(0, 3, 1, 2)
        earlier = (np.arange(len(frames))[:, None] - [2, 1, 0]).clip(0)
        stacked = frames[earlier].reshape(len(frames), 9, *frames.shape[2:])
        np.savez(folder / f"{index}.npz", observation=stacked, **_columns(episode))


def states(folder, episodes):
    for index, episode in enumerate(episodes):
        seen = episode["image"][:, 0, 0].astype(np.float32)
        np.savez(folder / f"{index}.npz", observation=seen, **_columns(episode))


def loaded(path, size=16):
    dataset = Dataset(path if isinstance(path, list) else str(path))
    replay = Replay(dataset.spec(Config(pixels={"size": size})), dataset.rows, padding=1)
    dataset.fill(replay)
    return replay
