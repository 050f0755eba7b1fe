"""Seconds to a threshold on Gymnasium tasks: four from states beside Stable-Baselines3, one alone.

Run it on an idle machine. It needs the `benchmarks` extra. Each run is a fresh process, and its
time counts from its start, with all evaluations. A run has reached the threshold when the mean
of ten episodes without noise does. Both sides evaluate at the same env steps.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

EPISODES = 10


class Task(NamedTuple):
    threshold: float
    minutes: float  # after which a run has failed
    eval_every: int
    rivals: dict[str, dict[str, Any]]
    observation: str = "state"


def _falling(start: float) -> Any:
    return lambda remaining: start * remaining


# The rivals' settings are those of RL Baselines3 Zoo 2.9.2. Its Hopper is v4.
TASKS = {
    "CartPole-v1": Task(475, 2, 2000, {
        "DQN": {
            "steps": 50_000, "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000,
            "learning_starts": 1000, "target_update_interval": 10, "train_freq": 256,
            "gradient_steps": 128, "exploration_fraction": 0.16, "exploration_final_eps": 0.04,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
        "PPO": {
            "steps": 100_000, "envs": 8, "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8,
            "gamma": 0.98, "n_epochs": 20, "learning_rate": _falling(1e-3),
            "clip_range": _falling(0.2),
        },
    }),
    "Pendulum-v1": Task(-200, 2, 1000, {"SAC": {"steps": 20_000, "learning_rate": 1e-3}}),
    "LunarLander-v3": Task(200, 10, 10_000, {
        "DQN": {
            "steps": 100_000, "learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000,
            "learning_starts": 0, "target_update_interval": 250, "train_freq": 4,
            "gradient_steps": -1, "exploration_fraction": 0.12, "exploration_final_eps": 0.1,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
        "PPO": {
            "steps": 1_000_000, "envs": 16, "n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98,
            "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01,
        },
    }),
    "Hopper-v5": Task(2500, 20, 10_000, {"SAC": {"steps": 1_000_000, "learning_starts": 10_000}}),
    "CartPole-v1/pixels": Task(400, 10, 20_000, {}, "pixels"),
}  # fmt: skip


def ours(env: str, seed: int) -> None:
    import worldagent

    task = TASKS[env]

    def goes_on(row: dict[str, Any]) -> bool:
        if row.get("eval/return", -math.inf) < task.threshold:
            return True
        print("reached", row["env_steps"], flush=True)
        return False

    with tempfile.TemporaryDirectory() as folder:
        settings = {"env": env.partition("/")[0], "observation": task.observation}
        run = {"seed": seed, "logdir": Path(folder)}
        watch = {"eval": {"every": task.eval_every, "episodes": EPISODES, "video": False}}
        config = worldagent.Config.model_validate(settings | run | watch)
        worldagent.train(config, callback=goes_on)


def theirs(env: str, seed: int, algorithm: str) -> None:
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    task = TASKS[env]
    settings = dict(task.rivals[algorithm])
    steps, envs = settings.pop("steps"), make_vec_env(env, settings.pop("envs", 1), seed)
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", envs, seed=seed, **settings)
    judge = make_vec_env(env)

    def goes_on(*_: object) -> bool:
        if model.num_timesteps % task.eval_every >= envs.num_envs:
            return True
        judge.seed(1000 + seed)
        if evaluate_policy(model, judge, EPISODES)[0] < task.threshold:
            return True
        print("reached", model.num_timesteps, flush=True)
        return False

    model.learn(steps, callback=goes_on)


def race(env: str, agent: str, seed: int, limit: float) -> tuple[float | None, str]:
    """The seconds until the threshold, if it was reached, and a table's cell."""
    command = [sys.executable, __file__, "--one", env, agent, str(seed)]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        timer = threading.Timer(limit, process.kill)
        timer.start()
        line = next((each for each in process.stdout if each.startswith(b"reached")), None)
        seconds = time.monotonic() - started
        process.wait()
        timer.cancel()
    if line:
        return seconds, f"{seconds:.0f} s, {int(line.split()[1]):,} steps"
    if process.returncode > 0:
        sys.exit(f"failed: {' '.join(command)}")
    return None, f"not in {seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--patience", type=float, help="Stop a rival at this multiple of our time with its seed."
    )
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        env, agent, seed = args.one
        ours(env, int(seed)) if agent == "worldagent" else theirs(env, int(seed), agent)
        return

    print("| Task | Agent |", " | ".join(f"Seed {seed}" for seed in args.seeds), "|")
    print("|---" * (2 + len(args.seeds)) + "|")
    for env in args.envs:
        limits = dict.fromkeys(args.seeds, 60.0 * TASKS[env].minutes)
        for agent in ("worldagent", *TASKS[env].rivals):
            results = {seed: race(env, agent, seed, limits[seed]) for seed in args.seeds}
            cells = " | ".join(cell for _, cell in results.values())
            print(f"| {env}, {TASKS[env].threshold} | {agent} | {cells} |", flush=True)
            if agent == "worldagent" and args.patience:
                limits |= {seed: args.patience * s for seed, (s, _) in results.items() if s}


if __name__ == "__main__":
    main()
