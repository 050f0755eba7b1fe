"""The commands that make runs: train, search and sweep."""

import argparse
import re
from collections import Counter
from contextlib import closing
from pathlib import Path

from worldagent.cli.flags import add_flags, add_setting_flags, at_least, flag_settings, typed_value
from worldagent.config.idle import check_flags_act
from worldagent.config.load import read_configs
from worldagent.config.resolve import resolve_search
from worldagent.config.settings import SETTINGS, Setting, Settings, labelled, validate
from worldagent.errors import UserError
from worldagent.tools.jobs import Resources, run_on_slurm


def train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--domain D --task T | --env ID | --data PATH | --resume RUN) [flags]"
    parser.add_argument("--resume", type=Path, metavar="RUN", help="Continue this run folder.")
    add_setting_flags(parser)


def train_command(args: argparse.Namespace) -> None:
    """Train an agent, or resume a run."""
    settings = read_configs(args.config) | flag_settings(args)
    given = None if args.resume else validate(settings, complete=False)

    from worldagent.training import session

    if given is None:
        print(session.resume(args.resume, settings, None, args.started))
    else:
        print(session.start(given, None, args.started, flags=flag_settings(args)))


def search_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="A run folder, which is not changed.")
    add("--minutes", default=argparse.SUPPRESS, metavar="M", help="Wall clock. Default: 3.")
    add("--generations", type=at_least(1), metavar="N", help="A budget in place of the minutes.")
    add("--seed", default=argparse.SUPPRESS, metavar="S", help="Default: the run's.")
    own = [name for name in SETTINGS if name.startswith("search.") and name != "search.source"]
    add_flags(parser, ["logdir", "threads", *own])


def search_command(args: argparse.Namespace) -> None:
    """Search for a small policy inside a trained run's world model."""
    flags = flag_settings(args)
    if args.generations:
        flags["steps"] = Setting(args.generations, "--generations")
    check_flags_act([validate(flags)], flags)

    from worldagent.tools.search import search
    from worldagent.training.trained import TrainedAgent

    source = TrainedAgent(args.run)
    print(search(source, resolve_search(source.config, args.run, flags), args.started))


def sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --tasks DOMAIN-TASK... --seeds S... --logdir DIR [flags]"
    add = parser.add_argument
    add("--tasks", nargs="+", default=[], metavar="DOMAIN-TASK", help="Such as cheetah-run.")
    add("--env", dest="env_ids", nargs="+", default=[], metavar="ID", help="Gymnasium envs.")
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


def sweep_command(args: argparse.Namespace) -> int:
    """Train tasks x seeds x settings. Run it again to skip finished runs and resume the rest."""
    from worldagent.tools.sweep import plan_jobs, run_locally

    flags = flag_settings(args)
    tasks = [_task(name) for name in args.tasks]
    tasks += [
        labelled({"domain": None, "task": None, "env": name}, "--env") for name in args.env_ids
    ]
    seeds = [labelled({"seed": seed}, "--seeds") for seed in args.seeds]
    grid = {
        name.replace("-", "_"): _values(text) for name, text in _pairs(args.grid, "--grid").items()
    }
    variants = {
        name: read_configs([Path(path)]) for name, path in _pairs(args.variant, "--variant").items()
    }
    folder = args.folder.expanduser()
    axes = [axis for axis in (seeds, tasks) if axis]
    swept = [*grid, *(name for axis in axes for name in axis[0])]
    if twice := [name for name, count in Counter([*swept, *flags]).items() if count > 1]:
        raise UserError(f"{twice[0]} is set by two flags; leave one out")
    jobs = plan_jobs(folder, read_configs(args.config), flags, variants, axes, grid)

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
