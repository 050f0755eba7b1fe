from pathlib import Path

import pytest
from helpers import CPU, DEBUG, PIXELS, random_batch, tiny

from worldagent import Config, build
from worldagent.config import files, presets
from worldagent.config.merge import labelled, replace, validate
from worldagent.config.resolve import resolve
from worldagent.config.schedule import value_at
from worldagent.errors import UserError
from worldagent.types import EnvSpec

CLEAN = "steps: 2000\ntraining:\n  learning_rate: 0.0001\nruntime:\n  compile: false\n"
EXPECTED = Config(steps=2000, training={"learning_rate": 1e-4}, runtime={"compile": False})


def read(content):
    path = Path("my.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return validate(files.read(path))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(
            CLEAN.encode(name)
            for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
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
        ("sac:\n  bins: 32\nsac:\n  n_step: 1", "line 3: sac is given twice"),
        ("sac:\n  bins: 32\nsac.bins: 64", "line 3: sac.bins is given twice"),
        ("sac:\n\tbins: 32", "line 2: a tab"),
        ("stpes: 1", "line 1: unknown setting 'stpes'; nearest: steps"),
        ("sca:\n  bins: 32", "line 1: unknown setting 'sca'"),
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
        ("format_version: 2", "upgrade worldagent"),
        ("seed: " + "[" * 30_000, "nested more than 8"),
        ("seed: &a [*a]", "nested list"),
        ("#" * 70_000, "limit of 64 KiB"),
        ("seed: !!python/object/apply:os.getpid []", "seed is"),
        (b"\x81\x8d\x00", "not a text file"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_named_with_its_cause(content, message):
    with pytest.raises(UserError, match=r"my\.yaml") as error:
        read(content)
    assert message in str(error.value)


def preset(path):
    settings = files.read(path)
    needed = {"data": "episodes"} if "imitation.head" in settings else {"domain": "cheetah"}
    return validate(settings | labelled(needed, "test"))


@pytest.mark.parametrize("path", sorted(DEBUG.parent.rglob("*.yaml")), ids=lambda path: path.name)
def test_every_preset_is_valid_and_survives_being_stored(path):
    config = resolve(preset(path))
    assert read(files.dump(config)) == config


@pytest.mark.parametrize(
    ("given", "steps"), [({}, 500_000), ({"minutes": 1}, None), ({"minutes": 1, "steps": 8}, 8)]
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


@pytest.mark.parametrize("name", presets.preset_names())
def test_every_preset_works_by_name_and_builds_an_agent_that_updates(name):
    path = presets.locate(Path(name))
    assert path.resolve() == DEBUG.parent.resolve() / f"{name}.yaml"
    config = replace(preset(path), {"training.batch_size": 2, "sac.hidden_size": 8})
    spec = EnvSpec((config.pixels.stack, config.pixels.size, config.pixels.size, 3), 2, 1)
    metrics = build.build_agent(config, spec, CPU).update(random_batch(config, spec), 0)
    assert metrics["loss/imitation" if config.imitates else "loss/critic"] > 0


def test_a_file_wins_over_a_preset_of_its_name_and_a_folder_does_not(cli):
    Path("debug").write_text("seed: 7")
    Path("standard").mkdir()
    assert presets.locate(Path("debug")) == Path("debug")
    assert presets.locate(Path("standard")).is_file()
    assert "nearest: model_free" in cli("train", "--config", "modelfree")[2]


def test_strides_that_leave_no_picture_are_refused():
    with pytest.raises(UserError, match="leaves nothing of a frame of 16 px"):
        build.build_agent(tiny(encoder__network="plain", encoder__strides=[2, 2, 2]), PIXELS, CPU)


def test_one_value_stands_for_a_list_of_one():
    assert read("distraction:\n  kinds: camera").distraction.kinds == ("camera",)
