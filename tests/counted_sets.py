"""Minari, LeRobot and robomimic data sets in which every value says where it belongs.

In episode e, step t: the state is (e, t), the cameras show 40 e + 8 t and 255 less that, the
action taken is (100 + 10 t, -e), and it earns e + t / 8. Only episode 1 ends in a terminal state.
"""

import io
import json
import warnings

import h5py
import imageio_ffmpeg
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from PIL import Image

LENGTHS = (4, 6, 5)
SIDE, FPS = 32, 30
PICTURE = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)


def episode(e, steps):
    """With one observation more than steps."""
    t = np.arange(steps + 1)
    front = np.broadcast_to((40 * e + 8 * t)[:, None, None, None], (steps + 1, SIDE, SIDE, 3))
    return {
        "state": np.stack([np.full(steps + 1, e), t], 1).astype(np.float32),
        "front": front.astype(np.uint8),
        "wrist": 255 - front.astype(np.uint8),
        "action": np.stack([100 + 10 * t[:-1], np.full(steps, -e)], 1).astype(np.float32),
        "reward": e + t[:-1] / 8,
        "last": t[:-1] == steps - 1,
    }


def write_minari(name, episodes, observation_space, action_space, **options):
    with warnings.catch_warnings(action="ignore"):  # It asks for an author and a description.
        return minari.create_dataset_from_buffers(
            name,
            [EpisodeBuffer(**each) for each in episodes],
            observation_space=observation_space,
            action_space=action_space,
            **options,
        )


def minari_set(root, lengths=LENGTHS, **options):
    """`root` must be Minari's own."""
    episodes = [
        {
            "observations": {name: steps[name] for name in ("front", "state", "wrist")},
            "actions": steps["action"],
            "rewards": steps["reward"],
            "terminations": steps["last"] & (e == 1),
            "truncations": steps["last"] & (e != 1),
        }
        for e, steps in enumerate(map(episode, range(len(lengths)), lengths, strict=True))
    ]
    seen = spaces.Dict(front=PICTURE, state=spaces.Box(0, 99, (2,)), wrist=PICTURE)
    actions = spaces.Box(np.float32([0, -20]), np.float32([200, 4]))
    write_minari("counted/steps-v0", episodes, seen, actions, **options)
    return root / "counted" / "steps-v0"


def robomimic_set(root, lengths=LENGTHS, *, next_obs=True):
    root.mkdir(exist_ok=True)
    with h5py.File(path := root / "image.hdf5", "w") as file:
        names = [f"demo_{9 + e}" for e in range(len(lengths))]  # As text, 10 comes before 9.
        for e, (name, length) in enumerate(zip(names, lengths, strict=True)):
            steps, demo = episode(e, length), file.create_group(f"data/{name}")
            steps["object"] = steps["state"] + 50
            for key in ("front", "object", "state", "wrist"):
                demo[f"obs/{key}"] = steps[key][:-1]
                if next_obs:
                    demo[f"next_obs/{key}"] = steps[key][1:]
            demo["actions"], demo["rewards"] = steps["action"], steps["reward"]
            demo["dones"] = (np.arange(length) >= length - 3).astype(int) * (e == 1)
        file["mask/train"] = np.array(names[1:], "S")
    return path


def lerobot_set(
    root, lengths=LENGTHS, *, version=3, cameras="video", codec="libx264", rewards=True
):
    episodes = [episode(e, length) for e, length in enumerate(lengths)]
    keys = {f"observation.images.{name}": name for name in ("front", "wrist")}
    features = {key: {"dtype": cameras, "shape": [SIDE, SIDE, 3]} for key in keys}
    features |= {
        name: {"dtype": "float32", "shape": [2]} for name in ("observation.state", "action")
    }
    scalars = {"timestamp": "float32", "frame_index": "int64", "episode_index": "int64"}
    scalars |= {"next.reward": "float32", "next.done": "bool"} if rewards else {}
    features |= {name: {"dtype": dtype, "shape": [1]} for name, dtype in scalars.items()}
    info = {"codebase_version": {2: "v2.1", 3: "v3.0"}[version], "fps": FPS, "chunks_size": 2}
    info |= {"total_episodes": len(lengths), "features": features}
    if version == 2:
        shard = "episode_{episode_index:06d}"
        info["data_path"] = f"data/chunk-{{episode_chunk:03d}}/{shard}.parquet"
        info["video_path"] = f"videos/chunk-{{episode_chunk:03d}}/{{video_key}}/{shard}.mp4"
    else:
        shard = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        info["data_path"] = f"data/{shard}.parquet"
        info["video_path"] = f"videos/{{video_key}}/{shard}.mp4"

    def place(template, **fields):
        (path := root / template.format(**fields)).parent.mkdir(parents=True, exist_ok=True)
        return path

    listed, numbers = [], range(len(lengths))
    # In version 3, two episodes share each file.
    files = [numbers[e : e + version - 1] for e in numbers[:: version - 1]]
    for index, own in enumerate(files):
        where = {"episode_index": index, "episode_chunk": index // 2}
        where |= {"chunk_index": 0, "file_index": index}
        tables = [_table(e, episodes[e], features, keys) for e in own]
        pq.write_table(pa.concat_tables(tables), place(info["data_path"], **where))
        for key in keys if cameras == "video" else ():
            frames = np.concatenate([episodes[e][keys[key]][:-1] for e in own])
            _video(place(info["video_path"], video_key=key, **where), frames, codec)
        for e in own:
            row = {"episode_index": e, "length": lengths[e]}
            for prefix in ("data", *(f"videos/{key}" for key in keys)) if version == 3 else ():
                row |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": index}
                row[f"{prefix}/from_timestamp"] = sum(lengths[own[0] : e]) / FPS
            listed.append(row)
    if version == 2:
        place("meta/episodes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in listed))
    else:
        index = place("meta/episodes/chunk-000/file-000.parquet")
        pq.write_table(pa.Table.from_pylist(listed), index)
    place("meta/info.json").write_text(json.dumps(info))
    return root


def _table(e, steps, features, keys):
    t = np.arange(len(steps["action"]))
    columns = {
        "observation.state": steps["state"][:-1].tolist(),
        "action": steps["action"].tolist(),
        "timestamp": np.float32(t / FPS),
        "frame_index": t,
        "episode_index": np.full(len(t), e),
        "next.reward": np.float32(steps["reward"]),
        "next.done": steps["last"] & (e == 1),
    }
    for key, name in keys.items():
        if features[key]["dtype"] == "image":
            columns[key] = [{"bytes": _png(frame), "path": "a.png"} for frame in steps[name][:-1]]
    return pa.table({name: each for name, each in columns.items() if name in features})


def _png(frame):
    Image.fromarray(frame).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def _video(path, frames, codec):
    options = ["-g", "2", "-crf", "4", "-movflags", "+faststart"]
    writer = imageio_ffmpeg.write_frames(
        path, (SIDE, SIDE), fps=FPS, codec=codec, quality=None, output_params=options
    )
    writer.send(None)
    for frame in frames:
        writer.send(np.ascontiguousarray(frame))
    writer.close()
