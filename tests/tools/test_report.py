import csv
import itertools
import json
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from worldagent import Config
from worldagent.config.resolve import resolve
from worldagent.errors import UserError
from worldagent.runs.folder import RunFolder, SweepFolder
from worldagent.tools.report.reference import Reference, read_references
from worldagent.tools.report.statistics import band

CLEAN = """method,observation,domain,task,env_steps,mean_return,std_return,seeds,source
Caf\xe9 RL,pixels,cheetah,run,1000,12.5,1.5,10,"a paper, table 2"
Caf\xe9 RL,pixels,cheetah,run,200000,1234.75,,,"a paper, table 2"
"""
SPREADSHEET = """sep=;\r\nPublished scores;;\r\n;;\r
Method;Observation;Domain;Task;Env steps;Mean return;Source\r
Caf\xe9 RL;pixels;cheetah;run;1.000;12,5;a paper, table 2\r\n;;;;;;\r\n\r
Caf\xe9 RL ; pixels;cheetah;run;2E+05;1.234,75;a paper, table 2\r\n"""


def fake_run(path, returns, task="cheetah-run", status="finished", **settings):
    domain, name = task.split("-")
    folder = RunFolder(Path(path))
    folder.path.mkdir(parents=True)
    folder.write_config(resolve(Config(domain=domain, task=name, **settings)))
    folder.update_record(status=status)
    lines = (
        json.dumps({"env_steps": 1000 * n, "updates": n, "seconds": 6.0 * n, "eval/return": value})
        for n, value in enumerate(returns, start=1)
    )
    folder.metrics.write_text("".join(f"{line}\n" for line in lines))
    return folder


class Parsed(HTMLParser):
    def __init__(self):
        super().__init__()
        self.rows, self.sources, self.text = [], [], Path("r.html").read_text()
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        if self.lasttag == "td" and data.strip():
            self.rows[-1].append(data)


def test_a_sweep_is_compared_with_every_seed_shown(cli):
    for task, base in [("cheetah-run", 100), ("walker-walk", 500)]:
        for seed in range(3):
            fake_run(f"s/default/{task}/seed{seed}", [10, base + 10 * seed], task, seed=seed)
            fake_run(
                f"s/wide/{task}/seed{seed}",
                [20, base + 50],
                task,
                seed=seed,
                sac={"hidden_size": 200},
            )
    Path("ref.csv").write_text(CLEAN)
    flags = ("--out", "r.html", "--at", 1000, "--reference", "ref.csv", "--figures", "pdf")
    assert cli("report", "s", "s/wide", *flags)[0] == 0
    page = Parsed()
    assert ["wide", "6", "350.0 [350.0, 350.0]", "350.0 [350.0, 350.0]"] in page.rows
    # The seeds' range, times Student's 4.303 / 1.960 and the root of 3 / 2.
    assert ["default", "3", "110.0 [83.1, 136.9]", "0: 100.0, 1: 110.0, 2: 120.0"] in page.rows
    assert ["wide", "default", "1.00 [1.00, 1.00]"] in page.rows
    assert ["default", "128"] in page.rows and ["wide", "200"] in page.rows
    assert ["Caf\xe9 RL (published)", "12.5"] in page.rows
    assert all(source.startswith(("data:", "#")) for source in page.sources)
    assert Path("r_files/walker-walk-minutes.pdf").read_bytes().startswith(b"%PDF")
    assert len(Path("r_files/curves.csv").read_text().splitlines()) == 1 + 24


def test_a_repeat_set_on_purpose_does_not_split_a_variant(cli):
    for task in ("cheetah-run", "walker-walk"):
        fake_run(f"s/two/{task}/seed0", [1], task, action_repeat=2)
    cli("report", "s", "--out", "r.html")
    assert "Variants: 1." in Parsed().text


def test_stored_runs_whose_defaults_have_changed_stay_one_variant(cli):
    for task, zoom in (("cheetah-run", 1), ("walker-walk", 1.3)):
        fake_run(f"s/default/{task}/seed0", [1], task, envs=1, pixels={"zoom": zoom})
        fake_run(f"s/published/{task}/seed0", [1], task, envs=1, protocol="published")
    cli("report", "s", "--out", "r.html")
    assert "Variants: 2." in Parsed().text


def test_default_runs_on_both_kinds_of_task_are_one_variant(cli):
    fake_run("s/a", [1], "cheetah-run")
    folder = fake_run("s/b", [1], "cheetah-run")
    folder.write_config(resolve(Config(env="Pendulum-v1", pinned={"episode_steps": 200})))
    cli("report", "s", "--out", "r.html")
    assert "Variants: 1." in Parsed().text


def test_unfinished_runs_are_marked_and_never_extrapolated(cli):
    fake_run("s/a", [10, 20, 30])
    torn = fake_run("s/b", [900], status="running", seed=1)
    with torn.metrics.open("a") as file:
        file.write('{"env_steps": 2000, "seconds": 12, "eval/return": 9')
    fake_run("s/c", [], status="failed", seed=2)
    code, _, error = cli("report", "s", "--out", "r.html", "--at", 1000, 1500)
    assert code == 0 and "Unfinished runs: 2 of 3" in error and "damaged" not in error
    rows = Parsed().rows
    assert "† too few seeds for an interval" in Parsed().text
    assert ["s", "1 of 3", "30.0†", "0: 30.0, 1: unfinished, 2: unfinished"] in rows
    assert [
        "s",
        "2 of 3",
        "455.0†",
        "0: 10.0, 1: 900.0 (unfinished), 2: unfinished",
    ] in rows
    assert [
        "s",
        "0 of 3",
        "none",
        "0: not evaluated there, 1: unfinished, 2: unfinished",
    ] in rows


def test_names_stay_text_everywhere(cli):
    fake_run("<img src=x>", [1])
    fake_run("=1+1", [-2], seed=1)
    fake_run(r"s/_$\bad{%$/cheetah-run/seed0", [3])
    assert cli("report", "<img src=x>", "=1+1", "s", "--out", "r.html")[0] == 0
    page = Parsed()
    assert "x" not in page.sources and any(row[:1] == ["<img src=x>"] for row in page.rows)
    with open("r_files/runs.csv") as file:
        returns = {row["run"]: row["return"] for row in csv.DictReader(file)}
    assert returns["'=1+1"] == "-2.0" and returns["<img src=x>"] == "1.0"
    assert r"\_\$\textbackslash{}bad\{\%\$" in Path("r_files/tables.tex").read_text()


def test_a_real_run_brings_its_video_and_a_broken_one_is_named(cheetah, cli):
    shutil.copytree(cheetah, "s/real")
    fake_run("s/broken", [1]).config.write_text("steps: many")
    assert "s/broken is left out" in cli("report", "s", "--out", "r.html")[2]
    assert any(source.startswith("data:video/mp4") for source in Parsed().sources)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (". --out r.html", "no run in"),
        ("gone --out r.html", "not a folder"),
        (". --out r.pdf", ".html"),
    ],
)
def test_report_mistakes(arguments, message, cli):
    code, _, error = cli("report", *arguments.split())
    assert code == 2 and message in error


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("200000", '"200,000"').replace("1234.75", '"1,234.75"').encode("cp1252"),
        CLEAN.replace("method,", '"a,\nb",method,').replace("Caf", "7,Caf").encode(),
        SPREADSHEET.encode("utf-8-sig"),
        SPREADSHEET.replace(";", "\t").encode("utf-16"),
    ],
)
def test_reference_files_as_spreadsheets_save_them(content):
    Path("ref.csv").write_bytes(content)
    expected = Reference(
        "Caf\xe9 RL", "pixels", "cheetah-run", {1000: 12.5, 200000: 1234.75}, "a paper, table 2"
    )
    assert read_references(Path("ref.csv")) == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("mean_return", "score"), "no header"),
        (CLEAN.replace("12.5", "n/a"), "line 2: 'n/a' is not a number"),
        (CLEAN.replace("12.5", "12,5"), "line 2: more cells"),
        (CLEAN.replace("12.5", "12").replace("1234.75", "1.234"), "line 3: '1.234' may hold"),
        (CLEAN.replace("200000", "1000"), "line 3: .* another return"),
    ],
)
def test_an_ambiguous_reference_is_refused_with_its_line(content, message):
    Path("ref.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        read_references(Path("ref.csv"))


def test_variants_are_named_and_ordered_as_the_user_gave_them(cli):
    for name, width in {"x/ours": 64, "x/a=1": 32, "y/wide": 200}.items():
        for seed in (9, 10, 11):
            fake_run(f"{name}-seed{seed}", [width + seed], seed=seed, sac={"hidden_size": width})

    def variants(*arguments):
        assert cli("report", *arguments, "--out", "r.html")[0] == 0
        with open("r_files/runs.csv") as file:
            return list(dict.fromkeys(row["variant"] for row in csv.DictReader(file)))

    assert variants("y", "x") == ["wide", "a=1", "ours"]
    assert variants("Z = 2=y", "x/a=1-seed9") == ["Z = 2", "a=1-seed9"]
    assert variants("x", "y", "--baseline", "wide") == ["a=1", "ours", "wide"]
    assert [row for row in Parsed().rows if row[1:2] == ["wide"] and len(row) == 3] == [
        ["a=1", "wide", "0.00 [0.00, 0.00]"],
        ["ours", "wide", "0.00 [0.00, 0.00]"],
    ]
    assert "nearest: wide" in cli("report", "y", "--baseline", "Wide", "--out", "r.html")[2]


def test_a_sweeps_variants_reach_a_figure_and_a_labelled_table(cli):
    titles = {"z": "Ours (50% & more)", "a": "Plain_one"}
    SweepFolder(Path("s")).add_titles(titles)
    for (name, base), task, seed in itertools.product(
        {"z": 200, "a": 100}.items(), ("cheetah-run", "walker-walk"), range(3)
    ):
        fake_run(f"s/{name}/{task}/seed{seed}", [10, base + 10 * seed], task, seed=seed)
    flags = ["s", "--out", "r.html", "--figures", "pdf", "--label", "main"]
    assert "nearest: updates" in cli("report", *flags, "--metrics", "update")[2]
    assert cli("report", *flags, "--metrics", "updates")[0] == 0
    table = Path("r_files/results.tex").read_text()
    assert r"\label{tab:main}" in table and r"Task & Ours (50\% \& more) & Plain\_one" in table
    assert "walker-walk & 210.0 [183.1, 236.9] & 110.0 [83.1, 136.9]" in table
    assert Path("r_files/curves-updates-minutes.pdf").read_bytes().startswith(b"%PDF")
    assert "{curves-env_steps.pdf}" in Path("r_files/paper.tex").read_text()
    if shutil.which("pdflatex"):
        command = ["pdflatex", "-halt-on-error", "paper.tex"]
        subprocess.run(command, cwd="r_files", check=True, stdin=subprocess.DEVNULL)


def test_a_band_is_students_interval():
    low, high = band(np.array([[1.0, 100], [1, 110], [1, 120]]))
    assert low == pytest.approx([1, 85.16], abs=0.01) and high == pytest.approx(
        [1, 134.84], abs=0.01
    )


def test_seeds_that_made_one_change_at_different_steps_are_one_variant(cli):
    for seed in (1, 2):
        changes = [f"training.tau from 0.1 to 0.05 at {seed},000 steps"]
        fake_run(f"s/{seed}", [1], seed=seed, pinned={"changes": changes})
    fake_run("s/unchanged", [1])
    cli("report", "s", "--out", "r.html")
    assert "Variants: 2." in Parsed().text
