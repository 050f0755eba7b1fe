"""Installs a wheel of this checkout elsewhere, then trains, resumes, films and exports with it.

    python scripts/check_wheel.py [--no-gl]

It checks the Python that runs it. With --no-gl it uses a task that pygame draws.
"""

import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = ("worldagent", "configs", "pyproject.toml", "README.md", "LICENSE")
TASK = "--env Pendulum-v1" if "--no-gl" in sys.argv else "--domain cheetah --task run"

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    venv.create(folder / "venv", with_pip=True, symlinks=sys.platform != "win32")
    programs = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")

    def run(program: str, *arguments: object) -> None:
        subprocess.run([programs / program, *map(str, arguments)], cwd=folder, check=True)

    # From a copy, since a build leaves files behind that the next would pack.
    (source := folder / "source").mkdir()
    for each in SOURCES:
        (shutil.copytree if (ROOT / each).is_dir() else shutil.copy)(ROOT / each, source / each)
    run("python", "-m", "pip", "wheel", "--quiet", "--no-deps", source)
    shutil.rmtree(source)
    install = ["-m", "pip", "install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt"]
    run("python", *install, f"{next(folder.glob('*.whl'))}[classic-control,onnx]")
    run("python", *install, "--no-deps", "dm_control")
    for command in (
        f"train {TASK} --config debug --steps 400 --logdir run",
        "train --resume run --steps 600",
        "eval run --video run.mp4",
        "export run --out run.onnx",
    ):
        run("worldagent", *command.split())
    if not all((folder / each).stat().st_size for each in ("run.mp4", "run.onnx")):
        sys.exit("an output is empty")
print(f"The wheel works on Python {sys.version.split()[0]}.")
