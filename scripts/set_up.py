"""Installs worldagent into .venv, on any system: python scripts/set_up.py [EXTRA ...]"""

import subprocess
import sys
import venv
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("worldagent needs Python 3.11 or later; with make, name one as PYTHON=python3.11")

ROOT = Path(__file__).parents[1]
python = ROOT / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
if not python.exists():
    venv.create(ROOT / ".venv", with_pip=True, symlinks=sys.platform != "win32")
install = [str(python), "-m", "pip", "install", "--constraint", "constraints.txt"]
project = f".[{','.join(sys.argv[1:])}]" if sys.argv[1:] else "."
# pyproject.toml says why dm_control comes without its dependencies.
for arguments in (["--editable", project], ["--no-deps", "dm_control"]):
    if status := subprocess.run([*install, *arguments], cwd=ROOT).returncode:
        sys.exit(status)
