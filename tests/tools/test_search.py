import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import rows, same_weights, status, tiny

import worldagent
from worldagent.config.resolve import resolve_search
from worldagent.config.schema import Config, SearchConfig
from worldagent.config.settings import Setting
from worldagent.nets.heads import NOISE_SIZE, SearchedHead
from worldagent.tools.search import Search
from worldagent.tools.search.evolution import Evolution, HypernetworkLearner
from worldagent.tools.search.scorers import replay_starts
from worldagent.training.trained import TrainedAgent

SMALL = ["--search.population", 32, "--threads", 1]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    learning = {"training__update_every": 1, "training__batch_size": 32, "eval__episodes": 5}
    logdir = tmp_path_factory.mktemp("runs") / "dot"
    config = tiny(
        env="toys:Dot-v0",
        steps=600,
        eval__video=True,
        logdir=logdir,
        pinned__search_hidden_size=4,
        training__learning_rate=3e-3,  # The default suits runs that are long enough to lower it.
        **learning,
    )
    return worldagent.train(config)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_search_finds_a_known_optimum():
    optimum = torch.linspace(-2, 2, 12)

    class Bowl:
        def score(self, weights):
            return -(weights - optimum).square().sum(1)

        def examine(self, members):
            return self.score(members).item()

    config = SearchConfig(population=101, min_std=0.02)
    evolution, best_scores = Evolution(12, config, torch.Generator().manual_seed(0)), []
    for _ in range(120):
        evolution.advance(Bowl())
        best_scores.append(evolution.best.score)
    torch.testing.assert_close(evolution.mean, optimum, atol=0.03, rtol=0)
    assert best_scores == sorted(best_scores) and best_scores[-1] > -0.01


def test_batched_and_single_scoring_agree_with_a_plain_rollout(source):
    agent = TrainedAgent(source)
    config = resolve_search(agent.config, "source", {"search.horizon": Setting(2, "test")})
    starts = replay_starts(agent, seed=0)
    scorer = Search(config, agent, starts).scorer
    weights, chosen = torch.randn(7, scorer.policies.weight_count), torch.tensor([3, 50, 99])
    batched = scorer.score_from(chosen, weights)
    singly = torch.cat([scorer.score_from(chosen, each[None]) for each in weights])
    torch.testing.assert_close(batched, singly)
    assert batched.std() > 0.01

    networks, state = (
        agent.networks,
        agent.networks.transition.observe(starts.latent[None, chosen], []),
    )
    total, weight = 0, 1
    first = networks.critics(state.latent, scorer.policies(weights[4:5], state.latent)[0]).mean(0)
    for _ in range(2):
        action = scorer.policies(weights[4:5], state.latent)[0]
        state, reward, continues = networks.transition.step(state, action)
        total, weight = total + weight * reward, weight * config.sac.discount * continues
    value = networks.critics(state.latent, scorer.policies(weights[4:5], state.latent)[0]).mean(0)
    torch.testing.assert_close(batched[4], (first + total + weight * value).mean() / 2)


def test_the_hypernetworks_draws_act_like_the_elites_and_differ_from_each_other():
    head, latents = (
        SearchedHead(4, 2, Config(pinned={"search_hidden_size": 4})),
        torch.randn(256, 4),
    )
    count = head.policies.weight_count
    elites = 1.5 * torch.randn(count) + 0.4 * torch.randn(12, count)
    learner = HypernetworkLearner(head, latents, torch.Generator().manual_seed(0))

    def distances(first, second):
        acts = [head.policies(each, latents).detach().flatten(1) for each in (first, second)]
        return torch.cdist(*acts)

    def draw():
        return head.draw(torch.randn(12, NOISE_SIZE))

    untrained = distances(draw(), elites).mean()
    for _ in range(800):
        learner.update(elites)
    among_elites = distances(elites, elites).sum() / (12 * 11)
    assert distances(draw(), elites).mean() < min(1.1 * among_elites, untrained / 2)
    assert distances(draw(), draw()).mean() > among_elites / 2


def test_the_adversarial_loss_brings_the_draws_weights_to_the_elites():
    """On a latent of zero, only the biases act. So matching actions cannot find the weights."""

    def distance(adversarial_weight):
        torch.manual_seed(0)
        head = SearchedHead(4, 2, Config(pinned={"search_hidden_size": 4}))
        count, generator = head.policies.weight_count, torch.Generator().manual_seed(0)
        elites = torch.randn(count) + 0.2 * torch.randn(32, count)
        learner = HypernetworkLearner(head, torch.zeros(8, 4), generator, adversarial_weight)
        for _ in range(400):
            learner.update(elites)
        return (head.draw(torch.randn(64, NOISE_SIZE)).mean(0) - elites.mean(0)).norm()

    assert distance(0.1) < distance(0) / 2


def test_a_search_gives_an_ordinary_run_and_leaves_its_source_alone(source, cli):
    """Standing still earns 0, random actions about 3 and the best policy about 18.5."""
    before = contents(source)
    code, output, _ = cli("search", source, "--generations", 100, *SMALL)
    run = Path(output.strip())
    assert code == 0 and status(run) == "finished" and contents(source) == before
    last = rows(run)[-1]
    assert (last["env_steps"], last["updates"]) == (0, 100)
    for choice in ("ensemble", "mean", "best"):
        assert last[f"real_return/{choice}"] > 12 and last[f"predicted_return/{choice}"] > 0
    assert last["eval/return"] == last["real_return/ensemble"]
    assert json.loads(cli("eval", run, "--json")[1])["mean"] == last["eval/return"]
    assert (run / "videos" / "000000100.mp4").exists() and list(run.glob("events.out.*"))
    assert worldagent.load(run).act(np.zeros((3, 16, 16, 3), np.uint8)).shape == (1,)
    assert cli("report", run, source, "--out", "report.html")[0] == 0
    assert "cannot be resumed" in cli("train", "--resume", run)[2]
    assert "settings of a search" in cli("train", "--config", run / "config.yaml")[2]


def test_one_seed_gives_one_search_which_never_reads_the_actor(source, cli):
    saved = torch.load(shutil.copytree(source, "blank") + "/checkpoint.pt")
    saved["networks"] = {n: w * (not n.startswith("actor")) for n, w in saved["networks"].items()}
    torch.save(saved, "blank/checkpoint.pt")
    for name, run, seed in [("a", source, 1), ("b", "blank", 1), ("c", source, 2)]:
        cli("search", run, "--generations", 3, *SMALL, "--seed", seed, "--logdir", name)
    assert same_weights("a", "b") and not same_weights("a", "c")


def test_the_environment_scores_without_replay_and_its_steps_count(source, cli):
    shutil.copy(source / "checkpoint.pt", "alone.pt")
    flags = ["--search.scorer", "environment", "--search.policy", "best", "--logdir", "run"]
    assert cli("search", "alone.pt", "--generations", 8, *SMALL, *flags)[0] == 0
    last = rows("run")[-1]
    survey, generation = 52 * 20, (32 + 2) * 20
    assert last["env_steps"] == survey + 8 * generation and "predicted_return/best" not in last
    assert last["eval/return"] == last["real_return/best"] > 6  # Twice that of random actions.


def test_a_run_without_a_model_or_replay_is_refused(source, cli):
    shutil.copytree(source, "bare", ignore=shutil.ignore_patterns("replay"))
    model_free = worldagent.train(tiny(env="toys:Dot-v0", model__weight=0))
    for arguments, cause in [
        (["bare"], "has no replay"),
        ([model_free], "has no world model: model.weight is 0"),
        ([source, "--search.scorer", "environment", "--search.horizon", 2], "has no effect"),
        ([source, "--minutes", 0], "minutes is '0'"),
    ]:
        code, _, error = cli("search", *arguments, "--logdir", "run")
        assert code == 2 and cause in error and not Path("run").exists()
    assert "inside the run" in cli("search", source / "checkpoint.pt", "--logdir", source / "in")[2]
