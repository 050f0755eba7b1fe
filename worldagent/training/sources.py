"""Where a run's experience comes from, and where it is evaluated."""

from contextlib import ExitStack, closing
from dataclasses import replace

from worldagent.config.resolve import action_repeat, task_name
from worldagent.config.schema import Config
from worldagent.data.replay import Replay
from worldagent.datasets.dataset import Dataset, summarise
from worldagent.envs.make import EnvFunction, make_env, spec_of, why_no_video
from worldagent.errors import UserError, notify
from worldagent.machine.renderer import choose_renderer
from worldagent.runs.checkpoint import Checkpoint
from worldagent.training.memory import check_memory
from worldagent.types import Env, EnvSpec

SUITE_EPISODE_STEPS = 1000


class Sources:
    """Offline there is no `env`, and an `eval_env` only if one is named.

    Recorded episodes are read at a run's start. A resumed run has them in its own replay.
    """

    def __init__(
        self,
        config: Config,
        env_fn: EnvFunction | None,
        saved: Checkpoint | None,
        resources: ExitStack,
    ) -> None:
        self._config = config
        self.env: Env | None = None
        self.eval_env: Env | None = None
        self.renderer = "none needed"
        self.lacks_rewards = False
        if not config.data:
            self.env = resources.enter_context(closing(make_env(config, env_fn)))
        if not config.data or config.domain or config.task or config.env or env_fn:
            self.eval_env = make_env(config, env_fn, held_out=True)
            resources.callback(self.eval_env.close)
            self.renderer = choose_renderer()
        if self.env and self.eval_env and self.eval_env.unwrapped is self.env.unwrapped:
            raise UserError(
                "env_fn must make a new environment each time: evaluation needs its own"
            )

        recorded = config.data or config.replay.prefill
        dataset = Dataset(recorded) if recorded and not saved else None
        self.spec = self._agreed_spec(dataset, saved)
        check_memory(config, self.spec, resuming=bool(saved))
        self.replay = Replay(self.spec, config.replay.capacity, config.pixels.shift)
        if dataset:
            self._fill(dataset)
        self.record_video = self._can_record()

    def _fill(self, dataset: Dataset) -> None:
        config, rewards = self._config, None
        if dataset.needs_task and not config.imitates:
            from worldagent.envs.task_rewards import TaskRewards

            rewards = TaskRewards(str(config.domain), config.task)
        dataset.fill(self.replay, rewards)
        longest, repeat = self.replay.columns["position"].max(), action_repeat(config)
        if config.domain and (longest - 1) * repeat >= SUITE_EPISODE_STEPS:
            raise UserError(
                f"{dataset.path} has an episode of {longest:,} agent steps, too long for an action "
                f"repeat of {repeat}; give the action_repeat that it was recorded with"
            )
        self.lacks_rewards = dataset.lacks_rewards or (dataset.needs_task and not rewards)
        summary = summarise(self.replay, has_rewards=not self.lacks_rewards)
        notify(f"{dataset.path}: {dataset.layout.name} layout, {summary}")
        if rewards:
            notify(f"The rewards were recomputed from `physics`, for {task_name(config)}.")

    def _agreed_spec(self, dataset: Dataset | None, saved: Checkpoint | None) -> EnvSpec:
        config = self._config
        expected = saved.spec if saved else dataset and _spec_of_data(dataset, config)
        if self.eval_env is None:
            assert expected
            return expected
        spec = spec_of(self.eval_env, config)
        if expected and expected != spec:
            whose = f"{dataset.path} holds" if dataset else "the run was trained on"
            raise UserError(f"{whose} {expected}, but the environment has {spec}")
        # Offline the environment only evaluates, so it must not set the reward scale.
        return (
            replace(spec, reward_bound=expected.reward_bound) if expected and config.data else spec
        )

    def _can_record(self) -> bool:
        if not (self._config.eval.video and self.eval_env):
            return False
        if reason := why_no_video(self.eval_env, self._config):
            notify(f"There will be no videos: {reason}")
        return not reason


def _spec_of_data(dataset: Dataset, config: Config) -> EnvSpec:
    shape, size = dataset.observation_shape, dataset.action_size
    if dataset.has_pixels:
        shape = (config.pixels.stack, config.pixels.size, config.pixels.size, shape[-1])
    return EnvSpec(shape, size, reward_bound=0, action_bounds=dataset.action_bounds)
