"""ExORL's files and the official DreamerV3's replay, written here to their published layouts."""

from pathlib import Path

import numpy as np
import pytest
from dm_control import suite
from recordings import loaded

QUICK = ["--config", "debug", "--steps", 1, "--time-limit", 4, "--threads", 1]


def write_exorl(domain, task):
    """One episode of `task`, stored with another task's rewards. Gives the true ones."""
    env, random = suite.load(domain, task, task_kwargs={"random": 0}), np.random.default_rng(0)
    actions = random.uniform(-1, 1, (30, *env.action_spec().shape)).astype(np.float32)
    actions[0] = 0
    rows = []
    for index, action in enumerate(actions):
        outcome = env.step(action) if index else env.reset()
        seen = np.concatenate(list(outcome.observation.values()), None, dtype=np.float32)
        rows.append((seen, env.physics.get_state(), outcome.reward or 0))
    seen, physics, rewards = map(np.array, zip(*rows, strict=True))
    Path("data").mkdir()
    ones = np.ones((30, 1), np.float32)
    arrays = {"observation": seen, "action": actions, "physics": physics}
    np.savez("data/episode_000000_29.npz", **arrays, reward=ones, discount=ones)
    return rewards


@pytest.mark.parametrize(
    ("domain", "task", "flag"),
    [("walker", "run", "--data"), ("cartpole", "balance", "--replay.prefill")],
)
def test_exorl_rewards_are_those_of_the_named_task(domain, task, flag, cli):
    rewards = write_exorl(domain, task)
    named = ["--domain", domain, "--task", task]
    code, _, error = cli("train", flag, "data", *named, *QUICK, "--logdir", "run")
    assert code == 0 and f"return: mean {rewards.sum():.1f}" in error
    assert loaded("run").columns["reward"][:30] == pytest.approx(rewards, abs=1e-5)


def test_exorl_without_a_task_can_only_be_imitated(cli):
    write_exorl("walker", "run")
    code, _, error = cli("train", "--data", "data", *QUICK, "--logdir", "run")
    assert code == 2 and "--domain and --task" in error and not Path("run").exists()
    code, _, error = cli("train", "--data", "data", "--config", "cloning", *QUICK, "--logdir", "a")
    assert code == 0 and "ExORL layout" in error and "return:" not in error
    code, _, error = cli("train", "--data", "a", *QUICK)
    assert code == 2 and "holds no rewards" in error


def test_exorl_is_refused_where_the_state_lacks_the_goal(cli):
    write_exorl("reacher", "easy")
    code, _, error = cli("train", "--data", "data", "--domain", "reacher", "--task", "easy", *QUICK)
    assert code == 2 and "cannot be recomputed" in error


def write_dreamer_v3(worker, *, whole_chunks):
    """Row t shows 100 worker + t and pays t. The action taken there is t / 10, unclipped.

    Episodes have 7 rows, and chunks 5. The last chunk, of 3 rows, was also saved when it had 2.
    """
    t = np.arange(18)
    stream = {
        "image": np.broadcast_to(
            (100 * worker + t).astype("u1")[:, None, None, None], (18, 16, 16, 3)
        ),
        "action": np.where(t % 7 == 6, 0, t / 10).astype(np.float32)[:, None],
        "reward": t.astype(np.float32),
        "is_first": t % 7 == 0,
        "is_last": t % 7 == 6,
        "is_terminal": t == 13,
    }
    ids = [f"{letter}{worker}".rjust(22, "x") for letter in "dbca"] + ["0" * 22]
    for index, length in [(0, 5), (1, 5), (2, 5), (3, 2), (3, 3)]:
        chunk = {name: each[5 * index :][:length] for name, each in stream.items()}
        if whole_chunks:
            chunk = {name: each.take(range(5), 0, mode="clip") for name, each in chunk.items()}
        time = f"20250101T00000{index}F00000{worker}"
        np.savez(f"replay/{time}-{ids[index]}-{ids[index + 1]}-{length}.npz", **chunk)


@pytest.mark.parametrize("whole_chunks", [False, True])
def test_dreamer_v3_chunks_are_joined_aligned_and_clipped(whole_chunks, cli):
    Path("replay").mkdir()
    for worker in range(2):
        write_dreamer_v3(worker, whole_chunks=whole_chunks)
    code, _, error = cli("train", "--data", "replay", *QUICK, "--logdir", "run")
    assert code == 0 and "DreamerV3 replay layout, 6 episodes, 30 agent steps" in error
    stored = loaded("run").columns
    shown = stored["observation.image"][:, 0, 0, 0].astype(int)
    t, goes_on = shown % 100, shown % 100 % 7 > 0
    assert shown.tolist() == [*range(18), *range(100, 118)]
    assert stored["position"].tolist() == (t % 7).tolist()
    assert stored["action"][:, 0] == pytest.approx(np.minimum((t - 1) / 10, 1) * goes_on)
    assert stored["reward"].tolist() == (t * goes_on).tolist()
    assert stored["terminal"].tolist() == (t == 13).tolist()


def test_a_missing_dreamer_v3_chunk_cuts_its_episodes():
    Path("replay").mkdir()
    write_dreamer_v3(0, whole_chunks=False)
    next(Path("replay").glob("*T000001F*")).unlink()
    assert loaded("replay").columns["position"].tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 0, 1, 2, 3]


def test_an_assumed_action_repeat_that_cannot_be_true_is_refused(cli):
    frames, zeros = np.zeros((1001, 16, 16, 3), "u1"), np.zeros((1001, 1))
    np.savez("episode.npz", image=frames, action=zeros, reward=zeros)
    task = ["--domain", "cartpole", "--task", "balance"]
    code, _, error = cli("train", "--data", "episode.npz", *task, *QUICK)
    assert code == 2 and "too long for an action repeat of 2" in error
    assert cli("train", "--data", "episode.npz", *task, *QUICK, "--action-repeat", 1)[0] == 0
