"""A run's recorded episodes: what they say of its environment, and their way into its replay."""

from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version

import numpy as np

from worldagent.actions import widest
from worldagent.actions.box import BoxActions
from worldagent.config.resolve import action_repeat, task_name
from worldagent.config.schema import Config
from worldagent.config.settings import replace, values_of
from worldagent.data.formats import Dataset
from worldagent.data.on_disk import DiskReplay, fill_from_cache
from worldagent.data.replay import Replay
from worldagent.envs.gymnasium_envs import open_env
from worldagent.errors import UserError, notify
from worldagent.runs.checkpoint import Checkpoint

SUITE_EPISODE_STEPS = 1000
_ENVIRONMENT = ("domain", "task", "env", "env_kwargs", "env_wrappers")


def read_like(config: Config, initial: Config) -> Config:
    """With the initial run's choice among the data's entries, unless the user made one."""
    parts = initial.parts if config.parts is None and not config.domain else config.parts
    observation = config.observation or initial.observation
    return config.model_copy(update={"observation": observation, "parts": parts or None})


def with_recovered_env(config: Config, dataset: Dataset, say: Callable[[str], None]) -> Config:
    """The data's own environment, unless the user describes another. None is no fault offline."""
    if config.domain or config.env_kwargs or config.env_wrappers:
        return config
    try:
        recovered = replace(Config(), dataset.environment())
        if config.env and config.env.rpartition(":")[2] != recovered.env:
            return config
        if recovered.env and not config.env:
            with closing(open_env(recovered, None)):
                pass
    except UserError as error:
        if not config.env:
            say(f"The data's environment is not used: {error}")
        return config
    if not (recovered.domain or recovered.env):
        return config
    named = {name: getattr(recovered, name) for name in _ENVIRONMENT}
    listed = (f"{name} {values_of(recovered)[name]}" for name, each in named.items() if each)
    say(f"The data names its environment: {', '.join(listed)}.")
    return config.model_copy(update=named | {"env": config.env or recovered.env})


def action_bounds(
    config: Config, dataset: Dataset | None, initial: Checkpoint | None
) -> list[float]:
    """For `pinned.action_bounds`. Online, an actor that is loaded keeps its own.

    Offline, the data sets them and never an environment, which must not change what is learned.
    """
    if config.data and dataset and dataset.knows_units:
        actions = widest([dataset.actions, *([initial.spec.actions] if initial else [])])
        return np.ravel(actions.bounds).tolist() if isinstance(actions, BoxActions) else []
    loads_actor = "actor" in (config.transfer.load or ["actor"])
    if initial and loads_actor and not (config.data or initial.config.imitates):
        return list(initial.config.pinned.action_bounds)
    return []


def check_rewards(dataset: Dataset, config: Config) -> None:
    if reason := dataset.why_no_rewards:
        raise UserError(
            f"this agent learns from rewards, but {reason}; "
            "imitate with --data and --config diffusion or --config cloning"
        )
    if not dataset.needs_task:
        return
    if not config.domain:
        raise UserError(
            f"{dataset.name} holds ExORL files, whose stored rewards belong to another task; "
            "name yours with --domain and --task, or imitate with --config cloning"
        )
    if config.action_repeat != 1:
        raise UserError("rewards can be recomputed from `physics` only at an action_repeat of 1")


def fill(replay: Replay, dataset: Dataset, config: Config) -> bool:
    """Gives whether replay then has rewards."""
    rewards = None
    if dataset.needs_task and config.domain and not config.imitates:
        from worldagent.envs.task_rewards import TaskRewards

        rewards = TaskRewards(config.domain, config.task)
    if isinstance(replay, DiskReplay):
        spec, readers = replay.spec, dataset.readers
        recipe = (version("worldagent"), spec.parts, spec.actions.bounds, dataset.layout)
        read = [(each.layout, each.senses and each.senses.sources) for each in readers]
        files = [path for each in readers for path in each.files]
        blocks = dataset.blocks(spec, rewards)
        fill_from_cache(replay, blocks, files, (recipe, read, rewards and task_name(config)))
    else:
        dataset.fill(replay, rewards)
    longest, repeat = replay.columns["position"].max(), action_repeat(config)
    if config.domain and (longest - 1) * repeat >= SUITE_EPISODE_STEPS:
        raise UserError(
            f"{dataset.name} has an episode of {longest:,} agent steps, too long for an action "
            f"repeat of {repeat}; give the action_repeat that it was recorded with"
        )
    if rewards:
        notify(f"The rewards were recomputed from `physics`, for {task_name(config)}.")
    return not (dataset.why_no_rewards or (dataset.needs_task and not rewards))
