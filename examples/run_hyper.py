"""Tune a debiaser with RecBole's HyperTuning: pip install hyperopt; python run_hyper.py [--SETTING=VALUE ...]

Each trial fits to the same target leak, so the validation NDCG can choose among them. The base is trained once.
"""

import tempfile
from pathlib import Path

import recbole_fairness  # noqa: F401 (before RecBole)

# isort: split
from recbole.quick_start import objective_function, run_recbole
from recbole.trainer import HyperTuning

SETTINGS = {"epochs": 30, "valid_metric": "NDCG@10", "show_progress": False, "state": "ERROR"}
SPACE = {"choice": {"debias": ["adv", "mmd"], "blind_keep": [0.99, 0.999]}}

with tempfile.TemporaryDirectory() as folder:
    run_recbole("ProtoMF", "ml-100k", config_dict=SETTINGS | {"checkpoint_dir": folder})
    fixed = SETTINGS | {"model": "ProtoMF", "dataset": "ml-100k", "metrics": ["NDCG", "VectorLeakage"]}
    fixed["base"] = str(next(Path(folder).glob("*.pth")))

    def trial(chosen: dict[str, object], files: list[str] | None) -> dict[str, object]:
        return objective_function(fixed | chosen, files, saved=False)

    tuning = HyperTuning(trial, params_dict=SPACE, algo="exhaustive")
    tuning.run()

print("Best:", tuning.best_params, tuning.params2result[tuning.params2str(tuning.best_params)]["test_result"])
