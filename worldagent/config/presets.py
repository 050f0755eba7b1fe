"""The config files that ship in the package. Its presets/ is a link to configs/."""

from pathlib import Path

from worldagent.errors import unknown

FOLDER = Path(__file__).parent.parent / "presets"


def preset_names() -> list[str]:
    return sorted(str(path.relative_to(FOLDER).with_suffix("")) for path in FOLDER.rglob("*.yaml"))


def locate(given: Path) -> Path:
    """A file, or else the preset of that name."""
    if given.suffix or (given.exists() and not given.is_dir()):
        return given
    if str(given) not in preset_names():
        raise unknown("config file or preset", str(given), preset_names())
    return FOLDER / f"{given}.yaml"
