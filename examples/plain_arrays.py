"""Audit and protect the arrays of a model that is not in RecBole."""

import numpy as np
from scipy.special import softmax

from recbole_fairness import Fix, audit_arrays

rng = np.random.default_rng(0)
labels = rng.choice(["F", "M"], 3000)
vectors = rng.normal(size=(3000, 8)) + 0.6 * (labels == "F")[:, None]
scores = vectors @ rng.normal(size=(8, 200)) / 3

# The audits are of users who came after the fit.
fit, held_out = slice(2000), slice(2000, None)

erase = Fix("leace").fit(vectors[fit], labels[fit]).transform
for name, rows in ("base", vectors[held_out]), ("erased", erase(vectors[held_out])):
    leakage = audit_arrays(labels[held_out], vectors=rows)["vector_leakage"]
    print(f"{name} vectors leak {leakage['bacc']:.3f} (chance {leakage['chance']})")

constrain = Fix("exposure", temperature=1).fit(scores[fit], labels[fit]).transform
for name, rows in ("base", scores[held_out]), ("constrained", constrain(scores[held_out])):
    women, men = (softmax(rows[labels[held_out] == group], axis=1).mean(axis=0) for group in "FM")
    leakage = audit_arrays(labels[held_out], lists=np.argsort(-rows)[:, :10])["list_leakage"]
    print(f"{name} scores have an MGD of {np.abs(women - men).sum():.3f}, and lists leak {leakage['bacc']:.3f}")
