"""A run's variant as a RecBole checkpoint, which `load_data_and_model` opens."""

from pathlib import Path

import torch

from recbole_fairness.data.hidden import BASE
from recbole_fairness.errors import UserError
from recbole_fairness.files import whole_file
from recbole_fairness.plugin.catalogue import rebuild_model
from recbole_fairness.plugin.corpus import TrainingSet
from recbole_fairness.plugin.dataset import AS_IN_A_RUN
from recbole_fairness.plugin.protected import checkpoint_extras
from recbole_fairness.plugin.protecting import ProtectedName
from recbole_fairness.plugin.stock_data import changed, check_is_general
from recbole_fairness.process import undisturbed
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.manifest import MODEL
from recbole_fairness.run.plan import Plan
from recbole_fairness.run.query import Query
from recbole_fairness.run.served import Served
from recbole_fairness.tensors import read_tensors, under


@undisturbed()
def export_checkpoint(served: Served, folder: RunFolder, path: Path, query: Query, overwrite: bool) -> list[str]:
    """Write the file, and return what a reader should know about it."""
    hidden, plan = served.hidden(query.hide), Plan.stored_in(folder)
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose another name, or add --overwrite to replace it.")
    served.clear_for_all(query, ["lists"])
    config, seed = plan.config(), plan.options.training_seed
    check_is_general(config)
    weights = under("model", read_tensors(folder.path / MODEL)[0])
    base = rebuild_model(config, TrainingSet(config, served.corpus), seed, weights)
    data = {"data_path": str(plan.data_folder.resolve()), AS_IN_A_RUN: not folder.has_stock_split}
    config = changed(config, seed=seed, **data)
    state, extras = base.state_dict(), base.other_parameter()
    if hidden != BASE:
        name = ProtectedName(plan.run.model, list(plan.options.chain))
        strength = plan.options.debias_strength * query.strength
        config = changed(config, model=name, attribute=hidden.attributes, debias_strength=strength)
        state = {f"base.{key}": tensor for key, tensor in state.items()}
        extras = checkpoint_extras(base, served.recommenders[hidden], served.corpus.fingerprint)
    with whole_file(path, private=True) as scratch:
        torch.save({"config": config, "state_dict": state, "other_parameter": extras}, scratch, pickle_protocol=4)
    return [
        f"Wrote {path}; protection: {served.protection(hidden, query.strength)}.",
        f"load_data_and_model opens it, and reads the data from {config['data_path']}. The file also holds the model "
        "without protection, so keep it as private as the run.",
    ]
