"""What scores a search's candidates: the world model, or real episodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from worldagent.agent.planner import CRITIC_SHARE
from worldagent.agent.policies import RandomPolicy
from worldagent.config.schema import SearchConfig
from worldagent.data.replay import BatchShape, Sampler
from worldagent.envs.environments import Environments, stack_observations
from worldagent.errors import UserError
from worldagent.nets.encoders import Encoder
from worldagent.nets.heads import SmallPolicies
from worldagent.nets.networks import ModelNetworks
from worldagent.seeds import derive_seed
from worldagent.training.evaluation import Moment, play
from worldagent.training.trained import TrainedAgent
from worldagent.types import Carry, LatentState, Observation, Policy, Tensors

STARTS = 4  # replay states from which a generation is rolled out
EXAM_STARTS = 512
BATCHES, BATCH_SIZE = 32, 256
SURVEY_LATENTS = 1024


@dataclass(frozen=True)
class ModelScorer:
    """Scores as the planner does, but the candidate itself chooses the action at the horizon."""

    networks: ModelNetworks
    policies: SmallPolicies
    starts: LatentState
    config: SearchConfig
    discount: float
    generator: torch.Generator
    bf16: bool
    env_steps = 0

    def score(self, weights: Tensor) -> Tensor:
        rows = torch.randint(len(self.starts.latent), [STARTS], generator=self.generator)
        return self.score_from(rows, weights)

    def score_from(self, rows: Tensor, weights: Tensor) -> Tensor:
        return self._roll_out(rows, len(weights), partial(self.policies, weights))

    def examine(self, members: Tensor) -> float:
        rows = torch.arange(min(EXAM_STARTS, len(self.starts.latent)))
        return self._roll_out(rows, 1, partial(self.policies.together, members)).item()

    def predicted_return(self, members: Tensor, agent_steps: float) -> float:
        """That of an episode which earns, at every step, the steady reward that the score means."""
        steady = torch.tensor(self.examine(members) * (1 - self.discount))
        return self.networks.reward_scale.undo(steady).item() * agent_steps

    @torch.no_grad()
    def _roll_out(self, rows: Tensor, count: int, act: Callable[[Tensor], Tensor]) -> Tensor:
        """Scores [count]. All policies go through the model together, as count x rows."""
        rows = rows.repeat(count)
        state = LatentState(self.starts.latent[rows], tuple(m[rows] for m in self.starts.memory))
        total, weight = torch.zeros(len(rows)), torch.ones(len(rows))

        def choose(state: LatentState) -> Tensor:
            vector = act(state.latent.unflatten(0, (count, -1))).flatten(0, -2)
            return self.networks.actor.actions.nearest(vector)

        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
            action = choose(state)
            first_value = self.networks.critics(state.latent, action).mean(0)
            for _ in range(self.config.horizon):
                state, reward, continues = self.networks.transition.step(state, action)
                total, weight = total + weight * reward, weight * self.discount * continues
                action = choose(state)
            total = total + weight * self.networks.critics(state.latent, action).mean(0)
        return total.lerp(first_value, CRITIC_SHARE).unflatten(0, (count, -1)).mean(1)


@torch.no_grad()
def replay_starts(agent: TrainedAgent, seed: int) -> LatentState:
    config, networks = agent.config, agent.require_model()
    if (replay := agent.read_replay()) is None:
        raise UserError(
            f"{agent.run} has no replay to start rollouts from; "
            "--search.scorer environment needs none"
        )
    shape = BatchShape(BATCH_SIZE, horizon=1, n_step=0, warmup=config.model.warmup)
    sampler = Sampler(replay, shape, derive_seed(seed, "search starts"), networks.device)
    states = []
    for batch in (sampler.sample() for _ in range(BATCHES)):
        history = [
            {name: part[t] for name, part in batch.past_obs.items()} for t in range(shape.warmup)
        ]
        latents = torch.stack([networks.encoder.encode(obs) for obs in (*history, batch.obs)])
        states.append(networks.transition.observe_past(latents, batch.past))
    latent, *memory = (
        torch.cat(parts) for parts in zip(*((s.latent, *s.memory) for s in states), strict=True)
    )
    return LatentState(latent, tuple(memory))


@dataclass(frozen=True)
class _Together(Policy):
    encoder: Encoder
    policies: SmallPolicies
    members: Tensor

    def act(self, observation: Tensors, carry: Carry, is_first: Tensor) -> tuple[Tensor, Carry]:
        return self.policies.together(self.members, self.encoder.encode(observation)), carry


@dataclass
class EnvironmentScorer:
    """A candidate is worth one episode's return."""

    envs: Environments
    encoder: Encoder
    policies: SmallPolicies
    seed: int
    each_step: Callable[[], None]
    trials: int = 0
    env_steps: int = 0

    def score(self, weights: Tensor) -> Tensor:
        self.trials += 1
        seed = derive_seed(self.seed, "search trial", self.trials)
        return torch.tensor([self._return_of(each[None], seed) for each in weights])

    def examine(self, members: Tensor) -> float:
        return self._return_of(members, derive_seed(self.seed, "search exam"))

    @torch.no_grad()
    def survey(self) -> Tensor:
        """Latents [N, Z] under random actions, in place of a replay's."""
        seen: list[Observation] = []
        while len(seen) < SURVEY_LATENTS:
            seed = derive_seed(self.seed, "search survey", len(seen))
            seen += [
                each.observation for each in self._play(RandomPolicy(self.envs.spec.actions), seed)
            ][:-1]
        return torch.cat([self.encoder.encode(stack_observations([each])) for each in seen])

    def _return_of(self, members: Tensor, seed: int) -> float:
        policy = _Together(self.encoder, self.policies, members)
        return sum(moment.outcome.reward for moment in self._play(policy, seed))

    def _play(self, policy: Policy, seed: int) -> Iterator[Moment]:
        for moment in play(self.envs, policy, [seed]):
            self.each_step()
            self.env_steps += moment.outcome.env_steps
            yield moment
