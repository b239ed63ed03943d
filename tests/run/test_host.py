"""The program that uses the package is left as it was."""

import subprocess
import sys
from pathlib import Path

from recbole_fairness import run_experiment

UNDISTURBED = """
import logging, os, random, sys, warnings
import numpy as np, torch
def state():
    cudnn, root = torch.backends.cudnn, logging.getLogger()
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    flags = cudnn.benchmark, cudnn.deterministic, torch.is_anomaly_enabled(), torch.get_num_threads()
    return dict(generators=generators, flags=flags, load=torch.load, logging=(root.level, [*root.handlers]),
                warnings=[*warnings.filters], show=warnings.showwarning, gpus=os.environ.get("CUDA_VISIBLE_DEVICES"))
import pandas, scipy.sparse, scipy.special, scipy.optimize, scipy.stats  # these add warning filters of their own
torch.backends.cudnn.benchmark = True
before = state()
from recbole_fairness import load_run
run = load_run(sys.argv[1], strict=False)
run.recommend("u050"), run.explain("u050"), run.export("out"), run.recommend_for_history(["001"])
print([name for name in ("recbole", "cvxpy", "sklearn", "matplotlib", "joblib") if name in sys.modules])
load_run(sys.argv[2], strict=False).recommend()  # this one needs RecBole
print([key for key, value in state().items() if value != before[key]])
"""


def test_serving_imports_only_what_the_model_needs_and_changes_no_global_state(debiased):
    runs = debiased("leace").path, Path(__file__).parents[1] / "fixtures" / "format1"
    done = subprocess.run([sys.executable, "-c", UNDISTURBED, *runs], capture_output=True, text=True)
    assert done.stdout.split("\n") == ["[]", "[]", ""], done.stderr


ITEM_WEIGHTS = """
import sys, warnings
from recbole_fairness import load_run
before = [*warnings.filters]
load_run(sys.argv[1]).recommend("u050")
print(warnings.filters == before)
"""


def test_a_library_that_loads_while_serving_leaves_no_warning_filter(toy):
    run = run_experiment(**{key: value for key, value in toy.items() if key != "epochs"} | {"model": "EASE"})
    done = subprocess.run([sys.executable, "-c", ITEM_WEIGHTS, run.path], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr
