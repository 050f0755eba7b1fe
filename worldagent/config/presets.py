"""The config files that ship in the package. Its presets/ is a link to configs/."""

from pathlib import Path

from worldagent.config import files
from worldagent.config.merge import Settings
from worldagent.errors import unknown

FOLDER = Path(__file__).parent.parent / "presets"
# What a preset only suggests, so that it combines with runs and data that were made otherwise.
_SUGGESTED = {FOLDER / "distracted.yaml": ("encoder.", "pixels.")}
_OVERRULING = ("init", "data", "replay.prefill", "encoder.strides")


def preset_names() -> list[str]:
    return sorted(str(path.relative_to(FOLDER).with_suffix("")) for path in FOLDER.rglob("*.yaml"))


def locate(given: Path) -> Path:
    """A file, or else the preset of that name."""
    if given.suffix or (given.exists() and not given.is_dir()):
        return given
    if str(given) not in preset_names():
        raise unknown("config file or preset", str(given), preset_names())
    return FOLDER / f"{given}.yaml"


def read_file_or_preset(given: Path) -> Settings:
    path = locate(given)
    prefixes = next((v for k, v in _SUGGESTED.items() if k.resolve() == path.resolve()), ())
    return {
        name: setting._replace(suggested=name.startswith(prefixes))
        for name, setting in files.read(path).items()
    }


def weigh_suggestions(settings: Settings, *, resuming: bool = False) -> Settings:
    """Drop what a preset suggests if anything else decides the frames or the network."""
    overruled = resuming or any(settings[name].value for name in _OVERRULING if name in settings)
    return {name: each for name, each in settings.items() if not (overruled and each.suggested)}
