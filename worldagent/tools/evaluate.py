"""Plays a trained agent's evaluation again, for `eval` and `worldagent.evaluate`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from worldagent.config.idle import check_flags_act
from worldagent.config.resolve import eval_env_count
from worldagent.config.settings import labelled
from worldagent.envs.gymnasium_envs import EnvFunction
from worldagent.envs.make import FINE_VIDEO, require_video
from worldagent.errors import UserError, notify
from worldagent.runs.video import check_video_path, write_video
from worldagent.training import evaluation
from worldagent.training.trained import TrainedAgent


def evaluate(
    run: str | Path,
    changes: Mapping[str, Any],
    env_fn: EnvFunction | None = None,
    video: Path | None = None,
    *,
    saliency: bool = False,
    weights: str | int | None = None,
) -> dict[str, Any]:
    """`changes` are settings, of which those that are None stay the run's."""
    if video:
        check_video_path(video)
    given = {name: value for name, value in changes.items() if value is not None}
    if "seed" in given:
        given["eval.seed"] = given.pop("seed")
    unnamed = {"env": None, "env_kwargs": None} if env_fn else {}
    agent = TrainedAgent(run, given | unnamed, weights=weights)
    config = agent.config
    check_flags_act([config], labelled(given, "eval"))
    evaluation.check_episodes(config.eval.episodes)
    if saliency and not (video and agent.spec.images):
        raise UserError("--saliency needs --video, and a run that learned from pixels")
    count = eval_env_count(config)
    with closing(agent.make_environments(FINE_VIDEO, env_fn, count=count)) as envs:
        if video:
            require_video(envs, config)
        result = evaluation.evaluate(
            envs,
            agent.policy(),
            config.eval.episodes,
            config.eval.seed,
            record=bool(video),
            own_policy_seeds=agent.own_policy_seeds or bool(given.keys() - {"eval.episodes"}),
            annotate=agent.beside_saliency if saliency else None,
        )
    if video:
        write_video(video, result.frames, envs.fps)
        notify(f"Wrote {video}")
    return {"returns": result.returns, "mean": result.mean} | result.info
