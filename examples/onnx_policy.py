"""Plays a dm_control task with an exported policy, and never imports torch.

MUJOCO_GL=egl python examples/onnx_policy.py walker.onnx
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from dm_control import suite
from PIL import Image

EPISODES = 10


def film(env: Any, facts: dict[str, str]) -> Callable[[], np.ndarray]:
    """A function that gives the present frame, drawn as the file's metadata says."""
    camera, side, size = (int(facts[name]) for name in ("camera", "render_size", "frame_size"))
    model, flags = env.physics.model, {}
    half_height = np.tan(np.radians(model.cam_fovy[camera]) / 2) / float(facts["zoom"])
    model.cam_fovy[camera] = 2 * np.degrees(np.arctan(half_height))
    model.vis.global_.offwidth = model.vis.global_.offheight = side
    if facts["rendering"] == "fast":
        quality = model.vis.quality
        quality.offsamples, quality.numslices, quality.numstacks, quality.numquads = 0, 8, 4, 1
        flags = {"shadow": False, "reflection": False}

    def look() -> np.ndarray:
        image = env.physics.render(side, side, camera_id=camera, render_flag_overrides=flags)
        return np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BOX))

    return look


def main(path: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    facts = session.get_modelmeta().custom_metadata_map
    if "render_size" not in facts:
        sys.exit(f"{path} does not say how to film a dm_control task; export such a run again")
    if facts["distract"] != "none":
        sys.exit(f"{path} learned behind distractions, which only `worldagent eval` draws")
    stack, repeat = int(facts["frame_stack"]), int(facts["action_repeat"])
    env = suite.load(*facts["task"].split("-"), task_kwargs={"random": 0})
    look = film(env, facts)

    blank = {  # A policy that remembers starts each episode from zeros.
        each.name: np.zeros((1, each.shape[1]), np.float32)
        for each in session.get_inputs()
        if each.name == "memory"
    }
    returns, seconds = [], []
    for _ in range(EPISODES):
        outcome, total = env.reset(), 0.0
        frames, carried = [look()] * stack, blank
        while not outcome.last():
            started = time.perf_counter()
            actions, *memory = session.run(None, {"observation": np.stack(frames)[None]} | carried)
            carried = dict(zip(blank, memory, strict=True))
            seconds.append(time.perf_counter() - started)
            for _ in range(repeat):
                if not outcome.last():
                    outcome = env.step(actions[0])
                    total += outcome.reward
            frames = [*frames[1:], look()]
        returns.append(total)
    print("returns:", " ".join(f"{each:.0f}" for each in returns))
    print(f"mean {np.mean(returns):.1f}; median latency {1e3 * np.median(seconds):.2f} ms")


if __name__ == "__main__":
    main(sys.argv[1])
