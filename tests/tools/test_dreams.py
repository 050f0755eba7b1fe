import imageio.v2 as imageio
import pytest
import torch
from helpers import tiny

import worldagent
from worldagent.nets.transition import Prediction
from worldagent.tools.dream import fit_decoder
from worldagent.tools.dream.measures import Episode, error_at, probe_latents, roll_out
from worldagent.types import LatentState


class Sum:
    """The exact model of a latent that adds up its actions."""

    def observe(self, latents, actions):
        torch.testing.assert_close(latents.diff(dim=0), actions)
        return LatentState(latents[-1], ())

    def __call__(self, state, action):
        return Prediction(
            LatentState(state.latent + action, ()), 0 * action, action[:, 0], action[:, 0]
        )


def test_an_exact_model_has_no_error_and_the_baseline_has_the_known_one():
    action = torch.tensor([1.0, 3] * 6)[:, None]
    latent = torch.cat([torch.zeros(1, 1), action.cumsum(0)])
    episode = Episode(latent, action, action[:, 0], None, {})
    rollouts = roll_out(Sum(), episode, horizon=4, warmup=2)
    assert rollouts.start.tolist() == [2, 3, 4, 5, 6, 7, 8]
    assert error_at(4, [(episode, rollouts)]) == (4, 0, 64, 1, 1)
    off = rollouts._replace(latent=rollouts.latent + 1.5)
    assert error_at(2, [(episode, off)]) == (2, 2.25, 16, 0, 1)


def test_probes_read_what_the_latent_holds_and_nothing_else():
    def episode():
        signal = torch.randn(501)
        latent = torch.stack([signal[1:], signal[:-1]], -1)
        truth = {"held": 3 * latent + 1, "absent": torch.randn(500, 2)}
        return Episode(latent, latent[1:], None, None, truth)

    scores = probe_latents([episode(), episode()], [episode()])
    expected = {
        "held": 1,
        "absent": 0,
        "latent at t-1": 0.5,
        "latent at t-5": 0,
        "latent at t-20": 0,
    }
    assert scores == pytest.approx(expected, abs=0.03)


def test_the_decoder_learns_to_tell_pictures_apart():
    pictures = torch.zeros(2, 64, 64, 1, dtype=torch.uint8)
    pictures[0, :32] = pictures[1, 32:] = 200
    drawn = fit_decoder(torch.eye(2), pictures, updates=80).draw(torch.eye(2))
    assert (drawn.float() - pictures).abs().mean() < 20  # The mean picture is off by 100.


def test_dream_writes_a_video_and_figures_and_leaves_the_run_alone(cheetah, cli):
    before = {path: path.stat().st_mtime_ns for path in cheetah.rglob("*")}
    code, output, _ = cli("dream", cheetah, "--video=d.mp4", "--episodes=2", "--decoder-updates=2")
    assert code == 0
    assert all(word in output for word in ("no change", "within 1 std", "positions", "velocities"))
    with imageio.get_reader("d.mp4") as video:
        assert video.count_frames() == 240 and video.get_data(0).shape[1] == 3 * 256
    assert before == {path: path.stat().st_mtime_ns for path in cheetah.rglob("*")}


def test_dreams_shorten_to_fit_short_episodes(cli):
    run = worldagent.train(tiny(env="toys:Dot-v0", time_limit=6, model__warmup=2))
    code, output, _ = cli("dream", run, "--video=d.gif", "--decoder-updates=1")
    assert code == 0
    assert [line.split()[0] for line in output.splitlines() if "%" in line] == [*"1234", "A"]
