import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import flags

from recbole_fairness import __version__, load_run
from recbole_fairness.run.folder import RunFolder

ROOT = Path(__file__).parents[2]


def test_the_main_job_prints_its_table_and_takes_both_flag_forms(cli, toy):
    printed = cli(
        *flags(**toy),
        "--debias",
        "adv",
        "--learning_rate=1e-2",
        "--eval_args.order",
        "RO",
        "--topk=5,10",
        "--verbose",
        "--output_dir",
        "run",
    )
    assert all(text in printed.out for text in ("hide gender", "NDCG@5", "published probe", "only the 42 prototype"))
    assert "Warning:" in printed.err
    answer = printed.out.splitlines()[-25:]
    answer = answer[next(place for place, line in enumerate(answer) if line.startswith("ProtoMF on toy")) :]
    assert max(map(len, answer)) <= 100
    leak = load_run("run").results["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]
    assert answer[2].split()[:6] == [
        "gender",
        "vectors",
        "50.0%",
        *(f"{leak[key]:.1%}" for key in ("floor", "base_bacc", "bacc")),
    ]
    assert all(text in " ".join(answer) for text in ("The lists' quality", "Next: ", "Report: run/report.html"))
    settings = RunFolder(Path("run")).settings()
    assert (settings["learning_rate"], settings["eval_args"]["order"]) == (0.01, "RO")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--epoch=1", "Did you mean 'epochs'"),
        ("--model=protomf", "Did you mean 'ProtoMF'"),
        ("--model=KGAT", "no general, sequential or context-aware"),
        ("--debias=advv", "Did you mean 'adv'"),
        ("--debias=exposure,leace", "must come before"),
        ("--model=EASE --debias=leace", "use blind_lists"),
        ("--attribute=gendr", "Did you mean 'gender'"),
        ("--attribute=zip_code", "792 groups; the limit is 500"),
        ("--dataset=ml-100", "Did you mean 'ml-100k'"),
        ("--dataset=../x", "cannot name"),
        ("--dataset=lfm2b-db", "import lfm2b-db"),
        ("--epochs=many", "integer"),
        ("--epochs", "not true or false"),
        ("--epochs=0", "greater than 0"),
        ("--epochs=1 --epochs=2", "twice"),
        ("--learning_rate=__import__('os').getcwd()", "valid number"),
        ("--adv_lambda=-1", "greater than or equal to 0"),
        ("--model=BPR --embedding_size=0.5", "whole number"),
        ("--model=NeuMF --dropout_prob=2", "from 0 to 1"),
        ("--eval_args.mode=uni100", "must be full"),
        ("--eval_args.oder=TO", "Did you mean 'order'"),
        ("--attributes.age.bin=[1]", "Did you mean 'bins'"),
        ("--user_inter_num_interval=5", "interval"),
        ("--user_inter_num_interval=[9999,inf)", "No interaction"),
        ("--metrics=NDGC", "Did you mean 'NDCG'"),
        ("--valid_metric=MRR@10", "valid_metric"),
        ("--debias=exposure --exposure_solver=cvxpy", "exposure_solver=dual"),
        ("--config_files=missing.yaml", "does not exist"),
        ("--base=missing", "does not exist"),
        ("--base=.", "not a run folder"),
        (f"--base={ROOT / 'pyproject.toml'}", "nor a RecBole checkpoint"),
        ("--resume=. --epochs=1", "takes no others"),
        ("recomend", "Did you mean 'recommend'"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_written(cli, arguments, message):
    assert message in cli(*arguments.split(), status=2).err
    assert not list(Path().iterdir())
    assert not torch.is_anomaly_enabled()


@pytest.mark.parametrize(
    "command", ["", "import", "import table", "recommend", "explain", "export", "audit", "compare"]
)
def test_help_imports_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "run_recbole_fair.py", *command.split(), "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "usage: recbole-fair" in done.stdout
    assert not {"torch", "pandas", "numpy", "recbole"} & {line.rpartition(" ")[2] for line in done.stderr.splitlines()}


def test_version(cli):
    assert __version__ in cli("--version").out


@pytest.mark.parametrize(("given", "expected"), [({}, "PASSIVE 3000"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE None")])
def test_idle_threads_yield_unless_the_user_says_otherwise(given, expected):
    script = (
        "import os, sys; from recbole_fairness.cli import program; assert 'torch' not in sys.modules; program(); "
        "print(os.environ['OMP_WAIT_POLICY'], os.environ.get('GOMP_SPINCOUNT'))"
    )
    environment = {key: value for key, value in os.environ.items() if key not in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")}
    printed = subprocess.check_output([sys.executable, "-c", script, "--version"], env=environment | given, text=True)
    assert printed.splitlines()[-1] == expected


def test_a_run_records_what_it_was_measured_with(base):
    protocol = base.results["protocol"]
    assert torch.__version__.startswith(protocol["versions"]["torch"])
    assert protocol["versions"].keys() >= {"recbole", "recbole-fairness", "python", "numpy", "lightgbm"}
    assert protocol["machine"]["threads"] == 1
    assert protocol["machine"]["cores"] == os.cpu_count()
    assert protocol["machine"]["processor"]
