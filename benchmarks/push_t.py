"""Records a scripted teacher on gym-pusht, in LeRobot's layout, and scores policies beside it.

    python benchmarks/push_t.py record data/pusht
    python benchmarks/push_t.py score logs/pusht

It needs gym-pusht. The score is the mean, over episodes, of the goal's best coverage.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from scipy.sparse.csgraph import shortest_path

import worldagent

FPS, SIDE = 10, 96
TEST_SEEDS = 100_000  # and up; demonstrations begin at 0
# In the block's own frame, in the simulator's px. Contacts have no friction.
BLOCK = shapely.box(-60, 0, 60, 30).union(shapely.box(-15, 30, 15, 120))
CENTRE, INERTIA, RADIUS = np.array([0, 45]), 3000, 15
# Where to push, and in which direction.
PUSHES = np.array([
    [-48, 0, 0, 1], [0, 0, 0, 1], [48, 0, 0, 1], [-48, 30, 0, -1], [48, 30, 0, -1],
    [0, 120, 0, -1], [-15, 55, 1, 0], [15, 55, -1, 0], [-15, 105, 1, 0], [15, 105, -1, 0],
    [-60, 15, 1, 0], [60, 15, -1, 0],
], float)  # fmt: skip
ARM = 60  # px that a radian's error counts for
STRIDE = 45  # px by which the target leads the hand


def rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


class Teacher:
    """Reads the true pose, and walks round the block to the push that gains most for its time."""

    def __init__(self) -> None:
        self.points, self.normals = PUSHES[:, :2], PUSHES[:, 2:]
        lever = self.points - CENTRE
        turns = (lever[:, 0] * self.normals[:, 1] - lever[:, 1] * self.normals[:, 0]) / INERTIA
        self.effects = np.column_stack([self.normals, ARM * turns])
        self.depths = 1 + turns**2 * INERTIA  # of the hand, for one unit of effect
        corners = shapely.get_coordinates(BLOCK.buffer(RADIUS + 14, quad_segs=2))[:-1]
        self.stops = np.vstack([self.points - (RADIUS + 8) * self.normals, corners])
        wide = BLOCK.buffer(RADIUS + 2)
        self.ways = shortest_path(np.stack([self.distances(each, wide) for each in self.stops]))

    def distances(self, place: np.ndarray, obstacle: Any) -> np.ndarray:
        lines = shapely.linestrings(np.stack(np.broadcast_arrays(place, self.stops), 1))
        return np.where(shapely.intersects(lines, obstacle), np.inf, shapely.length(lines) + 1e-6)

    def __call__(self, info: dict[str, Any]) -> np.ndarray:
        (*origin, angle), goal = info["block_pose"], info["goal_pose"]
        turn = rotation(angle)
        hand = (info["pos_agent"] + 0.05 * info["vel_agent"] - origin) @ turn
        shift = (goal[:2] + rotation(goal[2]) @ CENTRE - origin) @ turn - CENTRE
        error = np.append(shift, ARM * ((goal[2] - angle + np.pi) % (2 * np.pi) - np.pi))
        amounts = (self.effects @ error / (self.effects**2).sum(1)).clip(0)
        left = np.linalg.norm(error - amounts[:, None] * self.effects, axis=1)
        gains = np.linalg.norm(error) - left

        offsets = hand - (self.points - RADIUS * self.normals)
        along = (offsets * self.normals).sum(1)
        aside = np.linalg.norm(offsets - along[:, None] * self.normals, axis=1)
        is_ready = (aside < 11) & (along > -25) & (along < 15)
        clearance = min(RADIUS + 2, BLOCK.distance(shapely.Point(hand)) - 0.5)
        direct = self.distances(hand, BLOCK.buffer(clearance, quad_segs=3))
        routes = direct[:, None] + self.ways[:, : len(PUSHES)]
        walks = np.where(is_ready, 0, routes.min(0).clip(max=1000))
        places = self.stops[: len(PUSHES)] @ turn.T + origin
        in_reach = ((places > 0) & (places < 512)).all(1)
        best = np.argmax(gains * in_reach / (walks + 120))
        if is_ready[best]:
            depth = min(1.2 * amounts[best] * self.depths[best], 30)
            target = self.points[best] + (depth - RADIUS) * self.normals[best]
        else:
            # A stop that is nearly reached is passed over.
            way = self.stops[np.argmin(routes[:, best] - 0.01 * direct.clip(max=1000))] - hand
            length = np.linalg.norm(way) + 1e-6
            target = hand + way / length * min(STRIDE, walks[best])
        return np.float32(turn @ target + origin).clip(0, 512)


def make_env() -> gymnasium.Env[Any, Any]:
    return gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos")


def play(act: Callable[[Any, Any], Any], seed: int) -> Iterator[tuple[Any, Any, float]]:
    """Each observation, with the action taken at it and the coverage after that."""
    env, over = make_env(), False
    observation, info = env.reset(seed=seed)
    while not over:
        action = act(observation, info)
        following, _, terminated, truncated, info = env.step(action)
        yield observation, action, info["coverage"]
        observation, over = following, terminated or truncated


def record(root: Path, episodes: int) -> None:
    """As version 2.1, with no rewards."""
    info: dict[str, Any] = {"codebase_version": "v2.1", "fps": FPS, "chunks_size": 1000}
    name = "episode_{episode_index:06d}"
    info["data_path"] = f"data/chunk-{{episode_chunk:03d}}/{name}.parquet"
    info["video_path"] = f"videos/chunk-{{episode_chunk:03d}}/{{video_key}}/{name}.mp4"
    info["features"] = {
        "observation.image": {"dtype": "video", "shape": [SIDE, SIDE, 3]},
        **{key: {"dtype": "float32", "shape": [2]} for key in ("observation.state", "action")},
        "timestamp": {"dtype": "float32", "shape": [1]},
        **{key: {"dtype": "int64", "shape": [1]} for key in ("frame_index", "episode_index")},
    }
    teacher, listed = Teacher(), ""
    for index in range(episodes):
        seen, actions, _ = zip(*play(lambda _, facts: teacher(facts), index), strict=True)
        fields = {"episode_index": index, "episode_chunk": index // 1000}
        table = root / info["data_path"].format(**fields)
        video = root / info["video_path"].format(video_key="observation.image", **fields)
        for path in (table, video):
            path.parent.mkdir(parents=True, exist_ok=True)
        frames = np.arange(len(seen))
        columns = {
            "observation.state": [np.float32(each["agent_pos"]) for each in seen],
            "action": list(actions),
            "timestamp": np.float32(frames / FPS),
            "frame_index": frames,
            "episode_index": np.full(len(seen), index),
        }
        pq.write_table(pa.table(columns), table)
        writer = imageio_ffmpeg.write_frames(video, (SIDE, SIDE), fps=FPS, quality=8)
        for frame in (None, *(np.ascontiguousarray(each["pixels"]) for each in seen)):
            writer.send(frame)
        writer.close()
        listed += json.dumps({"episode_index": index, "length": len(seen)}) + "\n"
    (root / "meta").mkdir()
    (root / "meta" / "episodes.jsonl").write_text(listed)
    (root / "meta" / "info.json").write_text(json.dumps(info | {"total_episodes": episodes}))


def score(name: str, episodes: int) -> None:
    teacher, policy = Teacher(), None if name == "teacher" else worldagent.load(name)

    def act(observation: Any, info: Any) -> Any:
        if policy is None:
            return teacher(info)
        image, state = observation["pixels"], observation["agent_pos"]
        return policy.drive({"observation.image": image, "observation.state": state})

    best, steps = [], 0
    for seed in range(TEST_SEEDS, TEST_SEEDS + episodes):
        if policy:
            policy.reset(seed)
        coverages = [coverage for *_, coverage in play(act, seed)]
        best.append(max(coverages))
        steps += len(coverages)
    solved = np.mean(np.array(best) > 0.95)
    print(f"{name}: {np.mean(best):.3f}, {solved:.0%} solved, {steps / episodes:.0f} steps each")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "score"])
    parser.add_argument("path", help="To record into; or to score: a run, or `teacher`.")
    parser.add_argument("--episodes", type=int, help="Default: 200 recorded, or 50 scored.")
    args = parser.parse_args()
    if args.command == "record":
        record(Path(args.path), args.episodes or 200)
    else:
        score(args.path, args.episodes or 50)
