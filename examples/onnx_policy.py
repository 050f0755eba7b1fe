"""Plays a dm_control task with an exported policy, and never imports torch.

MUJOCO_GL=egl python examples/onnx_policy.py walker.onnx
"""

import sys
import time

import numpy as np
import onnxruntime
from dm_control import suite
from PIL import Image

EPISODES = 10
SUPERSAMPLE = 2


def main(path: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    facts = session.get_modelmeta().custom_metadata_map
    size, stack, repeat = (
        int(facts[name]) for name in ("frame_size", "frame_stack", "action_repeat")
    )
    env = suite.load(*facts["task"].split("-"), task_kwargs={"random": 0})

    # The run's camera, and worldagent's fast rendering.
    camera, angles = int(facts.get("camera", 0)), env.physics.model.cam_fovy
    half_height = np.tan(np.radians(angles[camera]) / 2) / float(facts.get("zoom", 1))
    angles[camera] = 2 * np.degrees(np.arctan(half_height))
    quality = env.physics.model.vis.quality
    quality.offsamples, quality.numslices, quality.numstacks, quality.numquads = 0, 8, 4, 1
    plain = {"shadow": False, "reflection": False}

    def look() -> np.ndarray:
        side = size * SUPERSAMPLE
        image = env.physics.render(side, side, camera_id=camera, render_flag_overrides=plain)
        return np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BOX))

    returns, seconds = [], []
    for _ in range(EPISODES):
        outcome, total = env.reset(), 0.0
        frames = [look()] * stack
        while not outcome.last():
            started = time.perf_counter()
            (actions,) = session.run(["action"], {"observation": np.stack(frames)[None]})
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
