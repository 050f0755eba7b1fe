"""What a run starts from: its environments, recorded episodes and an initial run."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from worldagent.config.inherited import not_inherited
from worldagent.config.resolve import env_count, eval_env_count, inherit, resolve, shift
from worldagent.config.schema import Config
from worldagent.config.settings import replace
from worldagent.data.formats import Dataset
from worldagent.data.on_disk import new_replay
from worldagent.data.surveys import summarise
from worldagent.envs.environments import Environments
from worldagent.envs.gymnasium_envs import EnvFunction, OwnEnv, full_id, open_env
from worldagent.envs.make import check_named, make_environments, survey, why_no_video
from worldagent.envs.opengl import choose_renderer
from worldagent.envs.vector import VectorEnvironments
from worldagent.errors import UserError, notify
from worldagent.runs import checkpoint
from worldagent.runs.checkpoint import Checkpoint
from worldagent.training import recorded
from worldagent.training.memory import check_memory
from worldagent.training.transfer import initial_weights
from worldagent.types import Spec


def settle(
    config: Config,
    resources: ExitStack,
    env_fn: EnvFunction | None = None,
    say: Callable[[str], None] = notify,
) -> tuple[Config, OwnEnv | None]:
    """Resolve a config with what its `init`, its recorded episodes and a user's environment say.

    That environment stays open, since opening one can be slow, or possible only once.
    """
    if config.search.source:
        raise UserError("these are the settings of a search; repeat it with worldagent search")
    if config.env:
        config = config.model_copy(update={"env": full_id(config.env)})
    initial = checkpoint.load(Path(config.init)) if config.init else None
    if initial and config.recorded:
        config = recorded.read_like(config, initial.config)
    dataset = Dataset(config.recorded, config) if config.recorded else None
    if dataset and not env_fn:
        config = recorded.with_recovered_env(config, dataset, say)
    facts, env = dataset.facts if dataset else None, None
    settled = inherit(config, initial.config if initial else None, facts, say)
    bounds = recorded.action_bounds(settled, dataset, initial)
    settled = replace(settled, {"pinned.action_bounds": bounds, "pinned.changes": ()})
    if not (settled.domain or settled.data):
        check_named(settled, env_fn)
        env = resources.enter_context(closing(open_env(settled, env_fn)))
        settled = survey(env, settled)
    settled = resolve(settled)
    if initial and (left := not_inherited(config, settled, initial.config)):
        say(f"These settings of the initial run are not inherited: {', '.join(left)}.")
    if removed := settled.pinned.removed:
        say(f"These settings no longer exist, and are left out: {', '.join(removed)}.")
        settled = replace(settled, {"pinned.removed": ()})
    if dataset and not settled.imitates:
        recorded.check_rewards(dataset, settled)
    return settled, env


class Sources:
    """Offline there are no `envs`, and `eval_envs` only if an environment is named.

    Recorded episodes and initial weights are read at a run's start. A resumed run has its own.
    """

    def __init__(
        self,
        config: Config,
        env_fn: EnvFunction | None,
        first: OwnEnv | None,
        saved: Checkpoint | None,
        resources: ExitStack,
    ) -> None:
        self._config = config
        self.envs: Environments | None = None
        self.eval_envs: Environments | None = None
        self.renderer = "none needed"
        self.lacks_rewards = False
        if not config.data:
            self.envs = make_environments(config, env_count(config), env_fn, first=first)
            resources.callback(self.envs.close)
            if (count := len(self.envs)) != env_count(config):
                raise UserError(f"envs is {config.envs}, but the vector environment has {count}")
        if self.envs or config.domain or config.task or config.env or env_fn:
            self.eval_envs = self._for_evaluation(env_fn)
            self.renderer = choose_renderer()
            if self.eval_envs is self.envs:
                # Acting an episode again, blindly, is no way to treat a robot.
                self.eval_envs.can_repeat = False
            else:
                resources.callback(self.eval_envs.close)
        dataset = Dataset(config.recorded, config) if config.recorded and not saved else None
        self.spec = self._agreed_spec(dataset, saved)
        check_memory(config, self.spec, resuming=bool(saved))
        self.replay = new_replay(config, self.spec, config.replay.capacity, shift(config))
        if dataset:
            self.lacks_rewards = not recorded.fill(self.replay, dataset, config)
            summary = summarise(self.replay, has_rewards=not self.lacks_rewards)
            notify(f"{dataset.name}: {dataset.layout} layout, {summary}")
        self.initial = None if saved else initial_weights(config, self.spec)
        self.record_video = self._can_record()

    def _for_evaluation(self, env_fn: EnvFunction | None) -> Environments:
        """The training environments themselves, where no other can exist."""
        config, envs, second = self._config, self.envs, None
        if envs and not config.domain:
            if config.eval.same_env:
                return envs
            try:
                second = open_env(config, env_fn)
            except UserError as error:
                notify(f"Evaluations use the training environment, since for a second {error}")
                return envs
            own = [envs.env] if isinstance(envs, VectorEnvironments) else envs.members
            if any(second.unwrapped is each.unwrapped for each in own):
                return envs
        return make_environments(
            config, eval_env_count(config), env_fn, held_out=True, first=second
        )

    def _agreed_spec(self, dataset: Dataset | None, saved: Checkpoint | None) -> Spec:
        config = self._config
        expected = saved.spec if saved else dataset and dataset.spec(config)
        if self.eval_envs is None:
            assert expected
            return expected
        spec = self.eval_envs.spec
        if expected and expected != spec:
            whose = f"{dataset.name} holds" if dataset else "the run was trained on"
            raise UserError(f"{whose} {expected}, but the environment has {spec}")
        ours, theirs = dataset and dataset.senses, self.eval_envs.senses
        if ours and theirs and (difference := theirs.state_difference(ours)):
            raise UserError(f"the environment differs from the data: {difference}")
        # Offline the environment only evaluates, so it must not set the reward scale.
        if self.envs is None and expected:
            return dataclasses.replace(spec, reward_bound=expected.reward_bound)
        return spec

    def _can_record(self) -> bool:
        if not (self._config.eval.video and self.eval_envs):
            return False
        if reason := why_no_video(self.eval_envs, self._config):
            notify(f"There will be no videos: {reason}")
        return not reason
