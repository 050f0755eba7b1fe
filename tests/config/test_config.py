import copy
from pathlib import Path

import pytest
import torch
from helpers import CPU, DEBUG, PIXELS, random_batch, spec_of, tiny

from worldagent import Config, build
from worldagent.config.fields import DATA_SETTINGS
from worldagent.config.load import dump_config, locate, preset_names, read_config
from worldagent.config.resolve import OFFLINE_DEFAULTS, PREFILL_DEFAULTS, resolve
from worldagent.config.schedule import value_at
from worldagent.config.settings import labelled, replace, validate
from worldagent.errors import UserError

CLEAN = "steps: 2000\ntraining:\n  learning_rate: 0.0001\nruntime:\n  compile: false\n"
EXPECTED = Config(steps=2000, training={"learning_rate": 1e-4}, runtime={"compile": False})


def read(content):
    path = Path("my.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return validate(read_config(path))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")),
        f"# caf\xe9\n{CLEAN}".encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  # why\n"),
        CLEAN.replace("2000", "2e3").replace("0.0001", "1e-4").replace("false", "off"),
        CLEAN.replace("2000", "2_000"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("2000", "02000"),
        CLEAN.replace("training:\n  learning_rate", "training.learning-rate"),
        f"---\n{CLEAN}sac:\nminutes: null\n",
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize("content", ["", "\ufeff", "# nothing\n", "---\n"])
def test_an_empty_file_changes_nothing(content):
    assert read(content) == Config()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("sac:\n  n_step: 2\nsac:\n  discount: 0.9", "line 3: sac is given twice"),
        ("sac:\n  n_step: 32\nsac.n_step: 64", "line 3: sac.n_step is given twice"),
        ("sac:\n\tn_step: 32", "line 2: a tab"),
        ("stpes: 1", "line 1: unknown setting 'stpes'; nearest: steps"),
        ("sca:\n  n_step: 32", "line 1: unknown setting 'sca'"),
        ("\nsteps: -5", "line 2: steps is '-5'"),
        ("steps: 2.5", "steps is '2.5'"),
        ("steps: 100.000", "without a point"),
        ("minutes: nan", "minutes is 'nan'"),
        ("sac:\n  discount: 1", "line 2: sac.discount is '1': must stay between"),
        ("sac:\n  discount: linear(0.9, 2, 10)", "must stay between"),
        ("explore:\n  noise: linear(1, 0)", "expected a number, linear"),
        ("sac:\n  n_step: 9", "must not exceed model.horizon"),
        ("sac: 3", "sac is a section"),
        ("- steps", "key: value"),
        ("format_version: 3", "upgrade worldagent"),
        ("seed: " + "[" * 30_000, "nested more than 8"),
        ("seed: &a [*a]", "nested list"),
        ("#" * 70_000, "limit of 64 KiB"),
        ("seed: !!python/object/apply:os.getpid []", "seed is"),
        (b"\x81\x8d\x00", "not a text file"),
        (CLEAN.encode("utf-16-le"), "save it as UTF-8"),
        ("sac:\n  bins: 32", "line 2: sac.bins is no longer a setting"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_named_with_its_cause(content, message):
    with pytest.raises(UserError, match=r"my\.yaml") as error:
        read(content)
    assert message in str(error.value)


def preset(path):
    settings = read_config(path)
    needed = {"data": "episodes"} if "imitation.head" in settings else {"domain": "cheetah"}
    return validate(settings | labelled(needed, "test"))


@pytest.mark.parametrize("path", sorted(DEBUG.parent.rglob("*.yaml")), ids=lambda path: path.name)
def test_every_preset_is_valid_and_survives_being_stored(path):
    config = resolve(preset(path))
    assert read(dump_config(config)) == config


@pytest.mark.parametrize(
    ("given", "steps"), [({}, 240_000), ({"minutes": 1}, None), ({"minutes": 1, "steps": 8}, 8)]
)
def test_minutes_alone_lifts_the_default_step_budget(given, steps):
    assert resolve(Config(**given)).steps == steps


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (0.3, [0.3] * 4),
        ("constant(0.3)", [0.3] * 4),
        ("linear(1, 0.2, 1e2)", [1, 0.6, 0.2, 0.2]),
        ("warmup(0.5, 100)", [0, 0.25, 0.5, 0.5]),
        ("exponential(1, 0.01, 100)", [1, 0.1, 0.01, 0.01]),
        ("horizon(10, 90, 100)", [0.9, 0.98, 1 - 1 / 90, 1 - 1 / 90]),
    ],
)
def test_schedules(schedule, expected):
    assert [value_at(schedule, at) for at in (0, 50, 100, 1000)] == pytest.approx(expected)


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_works_by_name_and_builds_an_agent_that_updates(name):
    path = locate(Path(name))
    assert path.resolve() == DEBUG.parent.resolve() / f"{name}.yaml"
    config = replace(preset(path), {"training.batch_size": 2, "sac.hidden_size": 8})
    spec = spec_of((config.pixels.stack, config.pixels.size, config.pixels.size, 3), 2, 1)
    agent, batch = build.build_agent(config, spec, CPU), random_batch(config, spec)
    agent.expect_rewards(1)
    before = copy.deepcopy(agent.weights())
    for _ in range(3):
        metrics = agent.update(batch, 0)
    trained = {
        name
        for name, each in agent.networks.named_parameters()
        if not torch.equal(each, before[name])
    }
    parts = {"encoder", "head"} if config.imitates else {"encoder", "actor", "critics"}
    parts |= (
        set()
        if name in ("cloning", "diffusion", "model_free", "ablation/no_transition")
        else {"transition"}
    )
    assert {name.partition(".")[0] for name in trained} == parts
    assert ("loss/imagined_critic" in metrics) == (name == "ablation/imagination")
    assert ("loss/coarse_latent" in metrics) == (name == "ablation/two_scales")
    assert ("loss/past_action" in metrics) == (name != "model_free")


def test_a_file_wins_over_a_preset_of_its_name_and_a_folder_does_not(cli):
    Path("debug").write_text("seed: 7")
    Path("standard").mkdir()
    assert locate(Path("debug")) == Path("debug")
    assert locate(Path("standard")).is_file()
    assert "nearest: model_free" in cli("train", "--config", "modelfree")[2]


def test_strides_that_leave_no_picture_are_refused():
    with pytest.raises(UserError, match="leaves nothing of a frame of 16 px"):
        build.build_agent(tiny(encoder__network="plain", encoder__strides=[2, 2, 2]), PIXELS, CPU)


def test_a_name_in_any_script_is_read_as_written():
    for name in ("данные", "数据/走", "Müller/Größe"):
        assert read(f"data: {name}\nseed: 1").data == name


def test_every_default_for_data_is_one_that_a_config_leaves_unset():
    assert {*OFFLINE_DEFAULTS, *PREFILL_DEFAULTS} == set(DATA_SETTINGS)


def test_one_value_stands_for_a_list_of_one():
    assert read("distraction:\n  kinds: camera").distraction.kinds == ("camera",)
