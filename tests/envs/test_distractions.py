import json
from contextlib import closing
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
import torch
from helpers import make_env, rows, same_weights, tiny
from PIL import Image

import worldagent
from worldagent import Config
from worldagent.envs.distractions import CameraMotion, Pose
from worldagent.envs.distractions.backgrounds import MAX_FRAMES, Backgrounds, find_clips, read_clip
from worldagent.errors import UserError
from worldagent.nets.encoders import PartEncoder
from worldagent.nets.inspection import saliency
from worldagent.runs.video import write_video
from worldagent.types import Gaussian

KINDS = ["camera", "colour", "background"]


def episode(task="reacher-easy", level="hard", seed=0, force=1, held_out=False, **distraction):
    """Frames, and everything that the simulator knows."""
    domain, name = task.split("-")
    config = Config(domain=domain, task=name, distract=level, distraction=distraction)
    with closing(make_env(config, held_out=held_out)) as env:
        env.reset(seed=seed)
        frames, facts, physics = [], [], env.unwrapped.physics
        for action in np.random.default_rng(0).uniform(-1, 1, (6, *env.action_space.shape)):
            obs, reward, *_ = env.step(force * action)
            frames.append(obs[-1])
            facts.append([reward, *physics.get_state(), *physics.model.mat_rgba.flat])
    return np.array(frames), np.array(facts)


def write_sequence(folder, colour, count=3):
    Path(folder).mkdir(parents=True)
    for index in range(count):
        Image.new("RGB", (30, 20), colour).save(f"{folder}/{index}.png")


@pytest.mark.parametrize("task", ["cheetah-run", "reacher-easy"])
def test_distractions_change_pixels_and_nothing_else(task):
    (clean, clean_facts), (frames, facts) = episode(task, "none"), episode(task)
    assert np.array_equal(facts, clean_facts)
    assert np.abs(frames.astype(int) - clean).mean() > 20


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_acts_alone_and_moves_only_if_dynamic(kind):
    """An arm that is given no force lies still."""
    clean = episode(level="none", force=0)[0]
    static, dynamic = (episode(kinds=[kind], dynamic=each, force=0)[0] for each in (False, True))
    assert (static == static[0]).all() and not np.array_equal(static, clean)
    assert not np.array_equal(dynamic[0], dynamic[-1])


def test_the_background_stands_upright_on_the_sky_and_turns_with_the_camera():
    """Green lies above red, and the picture stands still."""
    picture = np.zeros((32, 32, 3), np.uint8)
    picture[:12, :, 1] = picture[12:, :, 0] = 255
    for name in "ab":
        Path("clips", name).mkdir(parents=True)
        Image.fromarray(picture).save(f"clips/{name}/0.png")

    def green(kinds, seed):
        frames, _ = episode("cheetah-run", seed=seed, kinds=kinds, backgrounds="clips")
        return (frames[0, ..., 1] > 200) & (frames[0, ..., 0] < 50)

    fixed = green(["background"], 0)
    assert fixed[0].all() and not fixed[16:].any()
    assert np.array_equal(fixed, green(["background"], 1))
    turned = [green(["background", "camera"], seed).sum() for seed in range(4)]
    assert np.ptp(turned) > 64


def test_videos_are_read_without_a_warning(caplog):
    write_video(Path("clip.mp4"), [np.zeros((20, 30, 3), np.uint8)] * 3, 10)
    assert read_clip(Path("clip.mp4"), 16).shape == (3, 16, 16, 3) and not caplog.records


def test_a_seed_decides_the_distractions():
    assert np.array_equal(episode(seed=1)[0], episode(seed=1)[0])
    corners = [episode(seed=seed, kinds=["background"])[0][0, 0, 0] for seed in (1, 2)]
    assert not np.array_equal(*corners)


def test_the_camera_stays_in_range_above_the_floor_and_on_its_subject():
    motion = CameraMotion(0.3, np.random.default_rng(0))
    own = Pose(np.array([0, -3, 0.5]), np.array([0, 1.0, 0]), np.array([0, 0, 1.0]))
    subject, distances = np.array([0, 0, 0.5]), []
    for _ in range(2000):
        motion.advance()
        pose = motion.apply(own, subject)
        distances.append(np.linalg.norm(subject - pose.position))
        np.testing.assert_allclose(pose.position + distances[-1] * pose.forward, subject, atol=1e-9)
        assert pose.position[2] >= 0.5 - 1e-9 and abs(pose.forward @ pose.up) < 1e-9
    assert (min(distances), max(distances)) == pytest.approx((3 * 0.85, 3 * 1.45))


def test_procedural_clips_move_and_evaluation_has_its_own():
    clips = [
        Backgrounds(None, 4, 16, held_out=held_out).clip(index)
        for held_out in (False, True)
        for index in range(4)
    ]
    assert len({clip.tobytes() for clip in clips}) == 8
    assert all(np.abs(clip[0].astype(int) - clip[30]).mean() > 5 for clip in clips)


def test_a_folder_is_split_between_training_and_evaluation():
    write_sequence("clips/a", (255, 0, 0))
    write_video(Path("clips/b c.MP4"), [np.full((20, 30, 3), (0, 255, 0), np.uint8)] * 3, 10)
    Path("clips/._b.mp4").write_text("junk")
    Path("clips/a/.DS_Store").write_text("junk")
    for held_out, colour in ((True, (0, 255, 0)), (False, (255, 0, 0))):
        frames = episode(
            "cheetah-run", kinds=["background"], backgrounds="clips", held_out=held_out
        )
        np.testing.assert_allclose(frames[0][-1, 0, 0], colour, atol=4)


def test_davis_is_split_as_it_says_and_its_masks_are_left_out():
    for name in ("bear", "boat", "dog"):
        write_sequence(f"DAVIS/JPEGImages/480p/{name}", "red")
        write_sequence(f"DAVIS/Annotations/480p/{name}", "black")
    Path("DAVIS/ImageSets/2017").mkdir(parents=True)
    Path("DAVIS/ImageSets/2017/train.txt").write_text("bear\r\nboat\r\n")
    Path("DAVIS/ImageSets/2017/val.txt").write_text("dog\n")
    found = [find_clips(Path("DAVIS"), held_out=each) for each in (False, True)]
    frames = Path("DAVIS/JPEGImages/480p")
    assert found == [[frames / "bear", frames / "boat"], [frames / "dog"]]


def test_images_play_in_numeric_order_and_long_clips_are_cut():
    Path("clip").mkdir()
    for index in range(MAX_FRAMES + 5):
        Image.new("L", (4, 4), index).save(f"clip/frame{index}.png")
    assert read_clip(Path("clip"), 2)[:, 0, 0, 0].tolist() == list(range(MAX_FRAMES))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "clips holds no video"),
        (["a.mp4"], "clips holds one clip"),
        (["a.mp4", "b.mp4"], "cannot read the background clip clips/b.mp4"),
        (["a/0.jpg", "b/0.jpg"], "cannot read the background image clips/b/0.jpg"),
    ],
)
def test_a_bad_folder_is_named(files, message):
    Path("clips").mkdir()
    for name in files:
        Path("clips", name).parent.mkdir(exist_ok=True)
        Path("clips", name).write_text("not a picture")
    with pytest.raises(UserError, match=message):
        Backgrounds("clips", None, 16, held_out=False)


def test_a_distracted_run_resumes_exactly_and_is_evaluated_as_it_was_logged(cli):
    settings = {"domain": "cartpole", "task": "balance", "distract": "medium", "time_limit": 320}
    whole = worldagent.train(tiny(steps=800, **settings))
    parts = worldagent.resume(worldagent.train(tiny(steps=500, **settings)), steps=800)
    assert same_weights(whole, parts)
    logged = rows(whole)[-1]["eval/return"]
    assert json.loads(cli("eval", whole, "--json")[1])["mean"] == logged
    assert json.loads(cli("eval", whole, "--json", "--distract", "none")[1])["mean"] != logged


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env Pendulum-v1 --distract easy", "needs the pixels of a dm_control task"),
        ("--domain cheetah --task run --distraction.dynamic false", "without --distract"),
        ("--domain cheetah --task run --distract easy --distraction.backgrounds x", "not a folder"),
    ],
)
def test_distractions_that_cannot_act_are_refused(flags, message, cli):
    code, _, error = cli("train", *flags.split())
    assert code == 2 and message in error


def test_saliency_is_the_norm_of_the_jacobian():
    class TwoPixels(PartEncoder):
        def forward(self, obs):
            first, second = obs[:, 0, 1, 2, 0], obs[:, 2, 3, 0, 1]
            return Gaussian(torch.stack([3 * first, second - 4 * first], -1), None)

    expected = torch.zeros(4, 4)
    expected[1, 2], expected[3, 0] = 5, 1
    assert torch.equal(saliency(TwoPixels(2), torch.ones(3, 4, 4, 3, dtype=torch.uint8)), expected)


def test_eval_films_saliency_beside_the_episode(cli):
    run = worldagent.train(tiny(env="toys:Dot-v0"))
    assert cli("eval", run, "--video", "seen.gif", "--saliency")[0] == 0
    frame = imageio.mimread("seen.gif")[0].astype(int)
    half = frame.shape[1] // 2
    warmth = frame[..., 0] - frame[..., 2]
    assert len(frame) == half and warmth[:, :half].max() < 20 and warmth[:, half:].max() > 100
    assert "needs --video" in cli("eval", run, "--saliency")[2]


def test_probes_get_the_background_that_is_shown():
    config = Config(
        domain="cheetah", task="run", distract="hard", distraction={"kinds": "background"}
    )
    with closing(make_env(config)) as env:
        for seed in (0, 1):
            top_left = env.reset(seed=seed)[0][-1, :8, :8].mean((0, 1))
            thumbnail = env.unwrapped.truth_for_probes()["background"]
            assert thumbnail[:3] == pytest.approx(top_left, abs=30)
