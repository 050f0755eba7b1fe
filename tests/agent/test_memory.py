"""model.recall: sequences from replay, the GRU along them, and the policy that carries it."""

from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import CPU, PIXELS, random_batch, rows, same_weights, spec_of, tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Dot, Fleeting

import worldagent
from worldagent import build
from worldagent.agent.policies import recalled
from worldagent.data.replay import BatchShape, Replay, Sampler
from worldagent.errors import UserError
from worldagent.types import IMAGE, STATE, Carry


def sequences(lengths, capacity, recall, size):
    """Two streams in turn. An observation is its episode and time, and an action the latter."""
    replay = Replay(spec_of((2,), action_size=1), capacity)
    for pair in range(0, len(lengths), 2):
        episodes = list(enumerate(lengths))[pair : pair + 2]
        for time in range(max(lengths) + 1):
            for episode, length in episodes:
                seen = {STATE: np.float32([episode, time])}
                if time == 0:
                    replay.start_episode(seen, episode % 2)
                elif time <= length:
                    replay.add(np.float32([time - 1]), 0, seen, episode % 2, terminal=False)
    return Sampler(replay, BatchShape(size, 3, 3, 0, 0.75, recall), 0, CPU.device).sample()


@settings(deadline=None, derandomize=True, max_examples=40)
@given(
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=8),
    capacity=st.integers(20, 200),
    recall=st.sampled_from([2, 7, 8, 16]),
)
def test_a_sequence_is_consecutive_steps_and_holds_each_later_one(lengths, capacity, recall):
    batch = sequences(lengths, capacity, recall, size=64)
    seen, follows, offset = batch.obs[STATE], batch.follows.bool(), batch.later_offset[0]
    assert batch.future.valid[0].all() and not follows[::recall].any()
    assert (seen.diff(dim=0)[follows[1:]] == torch.tensor([0, 1])).all()
    assert torch.equal(batch.future.action[0, :, 0], seen[:, 1])
    # The row whose action leads to the later observation gives the memory there.
    last = torch.arange(64) + offset - 1
    assert torch.equal(seen[last] + torch.tensor([0, 1]), batch.later_obs[STATE][0])
    assert all(follows[row + 1 : end + 1].all() for row, end in enumerate(last))


def test_long_episodes_give_mostly_whole_sequences():
    follows = sequences([100] * 4, capacity=500, recall=16, size=16 * 64).follows.view(64, 16)
    assert follows[:, 1:].all(1).float().mean() > 0.8


def test_the_policy_carries_the_memory_that_training_computes():
    model = build.build_networks(tiny(model__recall=5), PIXELS, CPU.device).transition
    latents, actions = torch.randn(8, 8), torch.randn(8, 2)
    follows = torch.tensor([0.0, 1, 1, 0, 1, 0, 1, 1])
    before, after = model.remember(latents, actions, follows)
    carry = Carry.start([0], PIXELS.actions)
    for time in range(8):
        state, carry = recalled(model, latents[time, None], carry, follows[time, None] == 0)
        torch.testing.assert_close(state.memory[0][0], before[time])
        carry = carry._replace(action=actions[time, None])
    assert not before[3].any() and torch.equal(before[4], after[3]) and before[4].any()


def test_the_critics_loss_trains_the_gru():
    config = tiny(model__recall=4)
    agent, batch = build.build_agent(config, PIXELS, CPU), random_batch(config)
    agent.update(batch, 0)
    agent.world_loss(batch, agent.scheduled(0))[1]["loss/critic"].backward()
    assert agent.learning.transition.core.gru.weight_hh.grad.any()


@pytest.mark.slow
@pytest.mark.parametrize(("recall", "learns"), [(8, True), (0, False)])
def test_a_cue_that_has_gone_is_acted_on_only_with_recall(recall, learns):
    """The best return is 1, and any that is blind to the cue averages 0.5."""
    quickly = {"training__update_every": 2, "training__batch_size": 64, "eval__episodes": 50}
    config = tiny(observation="state", model__recall=recall, steps=600, **quickly)
    earned = rows(worldagent.train(config, Fleeting))[-1]["eval/return"]
    assert earned == 1 if learns else earned < 0.7


def test_a_resumed_run_remembers_its_episode():
    def config(steps):
        return tiny(model__recall=4, explore__noise=0.2, imagination__weight=0.5, steps=steps)

    whole, stopped = (worldagent.train(config(steps), Dot) for steps in (90, 67))
    assert same_weights(worldagent.resume(stopped, steps=90, env_fn=Dot), whole)


def test_the_exported_graph_carries_what_the_loaded_policy_does(cli):
    settings = {"model__recall": 4, "training__learning_rate": 0.1, "pixels__shift": 1}
    run = worldagent.train(tiny(env="toys:Dot-v0", steps=200, **settings))
    assert cli("export", run, "--out", "run.onnx")[0] == 0
    session, policy = onnxruntime.InferenceSession("run.onnx"), worldagent.load(run)
    with closing(worldagent.make_env(run)) as env:
        obs = env.reset(seed=0)[0]
    memory, actions = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32), []
    for _ in range(4):
        inputs = {"observation": obs[None], "memory": memory}
        action, memory = session.run(["action", "next_memory"], inputs)
        actions.append(policy.act({IMAGE: obs}))
        np.testing.assert_allclose(action[0], actions[-1], atol=1e-4)
    assert np.ptp(actions) > 1e-3
    policy.reset()
    assert policy.act(obs) == actions[0]
    assert "a searched policy has no memory" in cli("search", run)[2]
    assert cli("collect", run, "--episodes", 2, "--out", "data")[0] == 0
    offline = worldagent.train(tiny(data="data", model__recall=4, steps=3, log__every=1))
    assert rows(offline, "loss/cloning")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model__recall": 1}, "2 or more"),
        ({"model__recall": 4, "model__warmup": 2}, "does not go with model.warmup"),
        ({"model__recall": 4, "model__weight": 0}, "model.weight 0"),
    ],
)
def test_settings_that_contradict_recall_are_refused(changes, cause):
    with pytest.raises(UserError, match=cause):
        tiny(**changes)
