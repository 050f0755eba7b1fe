import pytest
import torch
from helpers import DEBUG
from hypothesis import settings

from worldagent.cli import main
from worldagent.envs.opengl import choose_renderer

choose_renderer()  # before any test imports MuJoCo
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    """So that no test touches the user's own data sets, or their cache."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setattr("worldagent.data.on_disk.user_cache_path", tmp_path.joinpath)
    return tmp_path / "minari"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process; gives its status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        return main([str(each) for each in arguments]), *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def cheetah(tmp_path_factory):
    """A finished debug run, which tests must not change."""
    run = tmp_path_factory.mktemp("runs") / "cheetah"
    flags = ["--domain", "cheetah", "--task", "run", "--config", str(DEBUG), "--logdir", str(run)]
    assert main(["train", *flags]) == 0
    return run
