"""Train tasks x seeds x settings. Run it again to skip finished runs and resume the rest."""

import argparse
import re
from collections import Counter
from contextlib import closing
from pathlib import Path

from worldagent.cli.parser import at_least
from worldagent.cli.settings import add_setting_flags, file_settings, flag_settings, typed_value
from worldagent.config.merge import Setting, Settings, labelled
from worldagent.errors import UserError
from worldagent.sweeps.slurm import Resources, run_on_slurm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --tasks DOMAIN-TASK... --seeds S... --logdir DIR [flags]"
    add = parser.add_argument
    add("--tasks", nargs="+", default=[], metavar="DOMAIN-TASK", help="Such as cheetah-run.")
    add("--env", dest="envs", nargs="+", default=[], metavar="ID", help="Gymnasium envs.")
    add("--seeds", nargs="+", default=[], metavar="S", help="Default: the config's one seed.")
    add("--logdir", dest="folder", type=Path, required=True, metavar="DIR", help="Holds all runs.")
    add(
        "--grid",
        action="append",
        default=[],
        metavar="FIELD=a,b",
        help="Try each value. May be repeated.",
    )
    add(
        "--variant",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="A named config file. May be repeated.",
    )
    slurm = parser.add_argument_group("Slurm, per run")
    slurm.add_argument("--slurm", action="store_true", help="Submit a job array, and wait for it.")
    slurm.add_argument("--slurm.partition", metavar="NAME", help="Default: the cluster's.")
    for name, least in {"minutes": 3, "cpus": 1, "gpus": 0, "memory_gb": 1}.items():
        flag, default = f"--slurm.{name.replace('_', '-')}", Resources._field_defaults[name]
        slurm.add_argument(flag, type=at_least(least), metavar="N", help=f"Default: {default}.")
    add_setting_flags(parser, leave_out=("env", "logdir"))


def run(args: argparse.Namespace) -> int:
    from worldagent.sweeps.local import run_locally
    from worldagent.sweeps.plan import plan_jobs

    flags = flag_settings(args)
    tasks = [_task(name) for name in args.tasks]
    tasks += [labelled({"domain": None, "task": None, "env": name}, "--env") for name in args.envs]
    seeds = [labelled({"seed": seed}, "--seeds") for seed in args.seeds]
    grid = {
        name.replace("-", "_"): _values(text) for name, text in _pairs(args.grid, "--grid").items()
    }
    variants = {
        name: file_settings([Path(path)])
        for name, path in _pairs(args.variant, "--variant").items()
    }
    folder = args.folder.expanduser()
    axes = [axis for axis in (seeds, tasks) if axis]
    swept = [*grid, *(name for axis in axes for name in axis[0])]
    if twice := [name for name, count in Counter([*swept, *flags]).items() if count > 1]:
        raise UserError(f"{twice[0]} is set by two flags; leave one out")
    jobs = plan_jobs(folder, file_settings(args.config), flags, variants, axes, grid)

    asked = {name: getattr(args, f"slurm.{name}") for name in Resources._fields}
    resources = {name: value for name, value in asked.items() if value is not None}
    on_slurm = args.slurm or resources
    outcomes = run_on_slurm(jobs, folder, Resources(**resources)) if on_slurm else run_locally(jobs)
    counts: Counter[str] = Counter()
    with closing(outcomes):
        for job, (status, detail) in outcomes:
            counts[status] += 1
            print(
                f"[{counts.total()}/{len(jobs)}] {status:<9} {job.folder}  {detail}".rstrip(),
                flush=True,
            )
    print(", ".join(f"{count} {status}" for status, count in counts.items()))
    return int(bool(counts["failed"] or counts["interrupted"]))


def _task(name: str) -> Settings:
    domain, _, task = name.partition("-")
    if not (domain and task):
        raise UserError(f"--tasks takes DOMAIN-TASK, such as cheetah-run, not {name!r}")
    return labelled({"domain": domain, "task": task, "env": None}, "--tasks")


def _pairs(arguments: list[str], flag: str) -> dict[str, str]:
    pairs = {}
    for name, _, value in (argument.partition("=") for argument in arguments):
        if not (name and value):
            raise UserError(f"{flag} {name} needs a name, an equals sign and a value")
        if name in pairs:
            raise UserError(f"{flag} {name} is given twice")
        pairs[name] = value
    return pairs


def _values(text: str) -> list[Setting]:
    """Split at the commas outside a schedule's brackets."""
    return [
        Setting(typed_value(each.strip()), "--grid") for each in re.split(r",(?![^(]*\))", text)
    ]
