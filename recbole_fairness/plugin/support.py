"""What each model supports. `recbole-fair models` prints this."""

from recbole_fairness.errors import NotApplicableError
from recbole_fairness.fix.options import Options
from recbole_fairness.methods.base import Target
from recbole_fairness.plugin.backbones import VECTOR_BACKBONES
from recbole_fairness.plugin.catalogue import (
    UNSUPPORTED,
    context_aware_models,
    general_models,
    is_context_aware,
    is_sequential,
    sequential_models,
)

_NO_VECTORS = {
    **dict.fromkeys(["EASE", "SLIMElastic", "ADMMSLIM", "ItemKNN", "AsymKNN"], "it scores straight from the history"),
    **dict.fromkeys(["MostPop", "Pop"], "all users have the same scores"),
    "Random": "it learns nothing of a user",
    "NAIS": "its attention reads the history anew for each item",
    "NNCF": "it also reads each user's neighbours for each pair",
    "MacridVAE": "its score is a mixture over facets, each with a vector of its own",
    "GCMC": "it scores by a softmax over rating classes",
    "TransRec": "it scores by distance",
    **dict.fromkeys(["RepeatNet", "SASRecCPR", "GRU4RecCPR"], "it also scores the history's own items directly"),
}


def why_no_vectors(model_class: type) -> str:
    """Empty for a model that has them."""
    model = model_class.__name__
    if is_context_aware(model_class):
        return "" if model == "DSSM" else "it scores the features of a user and an item together"
    if model in VECTOR_BACKBONES or (is_sequential(model_class) and model not in _NO_VECTORS):
        return ""
    return _NO_VECTORS.get(model, "none were given to register_backbone")


def check_model_takes(model_class: type, options: Options) -> None:
    model = model_class.__name__
    for name in options.acting_on(Target.VECTORS):
        if reason := why_no_vectors(model_class):
            raise NotApplicableError(
                f"--debias={name} changes user vectors, and {model} has none: {reason}. For {model}, "
                "use blind_lists or another debiaser of lists; 'recbole-fair models' lists the others."
            )
    if options.acting_on(Target.FEATURES) and not is_context_aware(model_class):
        raise NotApplicableError(f"{model} reads no features, so there is nothing to mask. Use blind or blind_lists.")


def model_rows() -> list[list[str]]:
    """Each model's name and kind, what of it can be audited and debiased, and why not more."""
    rows = []
    families = {"general": general_models(), "sequential": sequential_models(), "context-aware": context_aware_models()}
    for kind, models in families.items():
        for name in sorted(models, key=str.lower):
            reason = UNSUPPORTED.get(name) or why_no_vectors(models[name])
            takes = "nothing" if name in UNSUPPORTED else "lists" if reason else "vectors and lists"
            rows.append(
                [name, "fair training" if getattr(models[name], "trains_on_labels", 0) else kind, takes, reason]
            )
    return rows
