import json
import shlex
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from helpers import assert_nothing_is_cut_off, toy_tables, write_atomic_files
from scipy import stats

from recbole_fairness import load_run
from recbole_fairness.compare.statistics import holm
from recbole_fairness.report.latex import latex
from recbole_fairness.report.tables import Table, markdown

GRID = {"model": ["ProtoMF", "EASE"], "debias": ["shift", "exposure"], "seed": [1, 2]}


def write_grid(settings, grid, **more):
    Path("grid.yaml").write_text(
        yaml.safe_dump(
            {"settings": settings | {"audit_attribute": [], "in_use": False}, "grid": grid, **more}, sort_keys=False
        )
    )


def test_a_grid_from_first_call_to_page(cli, toy, tmp_path, open_page):
    interactions, users, _ = toy_tables()
    settings = (
        toy | write_atomic_files(tmp_path, "toy", interactions, users) | {"embedding_size": 16, "probe_epochs": 0}
    )
    write_grid(settings, GRID, cases=[{"match": {"model": "EASE"}, "settings": {"reg_weight": 50.0}}])
    printed = cli("compare", "grid.yaml", "--output_dir=out", "--max_loss=0.9", "--leakage=vectors")
    assert "Skipped model=EASE, debias=shift, seed=1" in printed.out
    assert len(list(Path("out/bases").iterdir())) == 4
    results, status = pd.read_csv("out/results.csv"), json.loads(Path("out/grid.json").read_text())
    assert list(results.columns) == [*GRID, "variant", "measure", "value", "text"]

    runs = [Path("out", c["run"]) for c in status["cells"] if c["cell"]["debias"] == "shift" and c["run"]]
    ndcg = results.query("model == 'ProtoMF' and debias == 'shift' and variant == 'gender' and measure == 'ndcg@10'")[
        "value"
    ]
    assert ndcg.tolist() == pytest.approx(
        [load_run(run).results["variants"]["gender"]["ranking"]["ndcg@10"] for run in runs]
    )
    row = next(line for line in Path("out/table.md").read_text().splitlines() if "| shift |" in line)
    assert f"{ndcg.mean():.4f} ± {ndcg.std():.4f}" in row
    raw = {}
    for cell in (cell for cell in status["cells"] if cell["run"]):
        table = pd.read_csv(Path("out", cell["run"], "per_user.csv"))
        raw.setdefault((cell["cell"]["model"], cell["cell"]["debias"]), []).append(table)
    for key, tables in raw.items():
        per_user = pd.concat(tables).pivot_table("ndcg@10", "user_id", "variant")
        raw[key] = stats.ttest_rel(per_user["gender"], per_user["base"]).pvalue
    smaller = sorted(p for p in raw.values() if p <= raw["ProtoMF", "shift"])
    corrected = min(1, max(p * (3 - place) for place, p in enumerate(smaller)))
    assert ("(p\\<0.001)" if corrected < 0.001 else f"(p={corrected:.3f})") in row

    (choice,) = status["choices"]
    assert choice["cell"]["debias"] == "none"  # all that moves users by their label is refused here
    cli(*shlex.split(choice["commands"][0])[1:], "--output_dir=again")
    assert load_run("again").results["variants"]["base"] == load_run(runs[0]).results["variants"]["base"]

    page = open_page(Path("out/report.html"))
    assert f"{ndcg.mean():.4f}" in page.inner_text("body")
    assert "chance" in page.locator(".chart text").all_text_contents()
    assert_nothing_is_cut_off(page)

    assert "6 finished, 0 to run" in cli("compare", "grid.yaml", "--output_dir=out", "--max_loss=0").err
    assert json.loads(Path("out/grid.json").read_text())["choices"][0]["validation_loss"] <= 0
    write_grid(
        settings,
        GRID,
        cases=[
            {"match": {"debias": "shift"}, "settings": {"label_share": 0.9}},
            {"match": {"model": "EASE"}, "settings": {"reg_weight": 50.0}},
        ],
    )
    assert "4 finished, 2 to run" in cli("compare", "grid.yaml", "--output_dir=out").err
    write_grid(settings, {key: values[:1] for key, values in GRID.items()})
    write_atomic_files(tmp_path, "toy", interactions[1:], users)
    assert "0 finished, 1 to run" in cli("compare", "grid.yaml", "--output_dir=out").err


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"seed": [1, -1]}, "seed=-1"),
        ({"attribute": ["gender", "gendre"]}, "Did you mean 'gender'"),
        ({"epoch": [1]}, "epochs"),
        ({"seed": 1}, "list"),
        ({"seed": [1, 1]}, "each once"),
    ],
)
def test_the_whole_grid_is_checked_before_anything_runs(cli, toy, grid, message):
    write_grid(toy, grid)
    assert message in cli("compare", "grid.yaml", "--output_dir=out", status=2).err
    assert not Path("out").exists()


def test_a_failed_cell_does_not_stop_the_others(cli, toy):
    write_grid(toy | {"debias": "leace"}, {"learning_rate": [1e30, 0.01]})
    assert "diverged" in cli("compare", "grid.yaml", "--output_dir=out", status=1).out
    assert pd.read_csv("out/results.csv")["learning_rate"].unique().tolist() == [0.01]


@pytest.mark.slow
def test_local_workers_give_the_figures_of_one_process(cli, toy):
    write_grid(toy, {"debias": ["adv", "exposure"]})
    cli("compare", "grid.yaml", "--output_dir=here")
    cli("compare", "grid.yaml", "--output_dir=there", "--workers=2")
    assert Path("here/results.csv").read_text() == Path("there/results.csv").read_text()


@pytest.mark.slow
def test_a_cluster_finishes_the_table_when_a_worker_is_killed_during_a_cell(cli, toy):
    write_grid(toy | {"debias": "adv", "as_published": True, "adv_epochs": 300}, {"seed": [1, 2]})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    commands = [["scheduler", f"--port={port}", *local]] + 2 * [
        ["worker", address, "--nthreads=1", "--no-nanny", *local]
    ]
    processes = [subprocess.Popen(dask + command, stderr=subprocess.DEVNULL) for command in commands]
    killed, deadline = [], time.monotonic() + 240

    def kill_a_busy_worker():
        while not killed and time.monotonic() < deadline:
            for worker in processes[1:]:
                logs = [Path(f.path) for f in psutil.Process(worker.pid).open_files() if f.path.endswith("run.log")]
                if logs and not killed and (logs[0].parent / "model.safetensors").exists():
                    worker.kill()
                    killed.append(logs[0].parent)
            time.sleep(0.02)

    killer = threading.Thread(target=kill_a_busy_worker, daemon=True)
    try:
        killer.start()
        cli("compare", "grid.yaml", "--output_dir=out", f"--scheduler={address}")
    finally:
        deadline = 0
        killer.join()
        for process in processes:
            process.kill()
            process.wait()
    assert (killed[0] / "run.log").read_text().count("toy: 240 users") == 2
    assert len(pd.read_csv("out/results.csv").query("measure == 'ndcg@10'")) == 4


def test_holm_on_paper():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_names_stay_text_in_tables():
    table = Table("a_b", ["", "x"], [["a", "50% R&D_1 \\x|<b>"]])
    assert r"50\% R\&D\_1 \textbackslash{}x\textbar{}\textless{}b\textgreater{} \\" in latex([table], "")
    assert r"| 50% R\&D_1 \\x\|\<b> |" in markdown([table], [])


def test_a_changed_measure_is_measured_again_on_the_same_model(cli, toy, monkeypatch):
    write_grid(toy | {"model": "EASE"}, {"debias": ["exposure"]})
    cli("compare", "grid.yaml", "--output_dir=out")
    monkeypatch.setattr("recbole_fairness.compare.jobs.AUDIT_VERSION", 999)
    assert "0 finished, 1 to run" in cli("compare", "grid.yaml", "--output_dir=out").err
    assert len(list(Path("out/bases").iterdir())) == 1
