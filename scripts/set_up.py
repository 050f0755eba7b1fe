"""Installs worldagent into .venv, on any system: python scripts/set_up.py [EXTRA ...]"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
wanted = (ROOT / ".python-version").read_text().strip()
if not sys.version.startswith(f"{wanted}."):
    sys.exit(f"worldagent needs Python {wanted}: run this with it, or give make PYTHON=its path")

python = ROOT / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
if not python.exists():
    venv.create(ROOT / ".venv", with_pip=True, symlinks=sys.platform != "win32")
install = [str(python), "-m", "pip", "install", "--constraint", "constraints.txt"]
project = f".[{','.join(sys.argv[1:])}]" if sys.argv[1:] else "."
# pyproject.toml says why dm_control comes without its dependencies.
for arguments in (["--editable", project], ["--no-deps", "dm_control"]):
    if status := subprocess.run([*install, *arguments], cwd=ROOT).returncode:
        sys.exit(status)
