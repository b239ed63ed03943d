"""How much of a continuous attribute's variance an attacker explains, on users that it did not learn from."""

import numpy as np

from recbole_fairness.audit.attackers import folds_of
from recbole_fairness.audit.features import Features
from recbole_fairness.audit.results import Explained
from recbole_fairness.errors import own_filters
from recbole_fairness.process import one_thread


def explained_variance(features: Features, values: np.ndarray, folds: int, seed: int) -> Explained:
    """The best of ridge regression, trees and neighbours.

    `r2` lets the attacker rescale its guesses, and turn them round: one that is reliably wrong knows as much.
    """
    from lightgbm import LGBMRegressor  # slow to import
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.neighbors import KNeighborsRegressor

    known = np.isfinite(values)
    rows, truth = features.dense[known], values[known]
    # Folds of like means, or a fold's own mean would show in the guess for it, with the opposite sign.
    split = PredefinedSplit(folds_of(np.unique(truth, return_inverse=True)[1], folds, seed))
    models = (
        RidgeCV(alphas=np.logspace(0, 4, 9)),
        LGBMRegressor(num_leaves=8, learning_rate=0.05, subsample_freq=1, subsample=0.7, n_jobs=1, verbose=-1),
        KNeighborsRegressor(min(30, len(truth) // 4)),
    )
    with one_thread(), own_filters(action="ignore"):
        guesses = [cross_val_predict(model, rows, truth, cv=split) for model in models]
        r2 = max(np.nan_to_num(np.corrcoef(truth, own)[0, 1]) ** 2 for own in guesses)
    return Explained(r2=r2, plain_r2=max(1 - np.square(truth - own).mean() / truth.var() for own in guesses))
