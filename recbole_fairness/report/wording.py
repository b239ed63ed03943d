"""The words that all parts of a report use, so that one thing has one name."""

from collections.abc import Sequence

from recbole_fairness.audit.results import Leak, Situation, Verdict

OUTPUTS = {"vectors": "the user vectors", "lists": "the lists", "both": "vectors and lists together"}

LEAKS = {"vectors": "vector leakage", "lists": "list leakage", "both": "leakage of vectors with lists"}

VERDICTS = {
    Verdict.AT_CHANCE: "at chance",
    Verdict.REDUCED: "reduced",
    Verdict.UNCHANGED: "unchanged",
    Verdict.WORSE: "worse",
}

SITUATIONS = {
    Situation.PLAIN: "with nothing else",
    Situation.NEW_USERS: "for new users",
    Situation.UNLABELLED: "for users without a label",
    Situation.NEXT_ITEM: "after one more item",
    Situation.FEW_ITEMS: "with 5 known items",
    Situation.MANY_ITEMS: "with 20 known items",
    Situation.DEEP_LIST: "further down the list",
    Situation.TWO_RELEASES: "with another release",
}

METHODS = {
    "blind": "learns from labels once, and then takes out of every vector what would tell the group, reading no label",
    "blind_lists": "learns from labels once, and then reorders every list so that it does not tell the group",
    "tower": "makes each vector from the user's history, so that retraining the model reveals nothing new",
    "mask": "gives the model one neutral value of the attribute for everyone",
    "adv": "trains a network that reweights each user's vector until it fools a classifier",
    "mmd": "trains a network that reweights each user's vector until the groups are alike",
    "leace": "removes the directions in which the groups' average vectors clearly differ",
    "noise": "adds random noise to the vectors",
    "d2d": "moves each user's vector until the groups are alike",
    "u2u": "draws each user's vector toward the other groups",
    "lego": "moves each user's vector until a classifier learns little from it",
    "exposure": "shifts the scores so that all groups are shown each item about equally",
    "pco": "trains a network that shifts the scores, so that all groups are shown each item about equally",
    "item_exposure": "gives each group of items its share of the lists, and hides nothing about users",
}
_AS_PUBLISHED = {
    "adv": "learns weights for each user's vector that fool a classifier",
    "mmd": "learns weights for each user's vector that bring the groups closer together",
    "leace": "removes the directions in which the groups' average vectors differ",
    "exposure": "shifts each group's scores so that all groups are shown each item about equally",
    "pco": "trains a network that shifts the scores, so that all groups are shown each item about equally",
}


def what_it_does(method: str, as_published: bool) -> str:
    if as_published and method in _AS_PUBLISHED:
        return f"The method {method}, as published, {_AS_PUBLISHED[method]}."
    return f"The method {method} {METHODS[method]}."


def departure(chain: Sequence[str]) -> str:
    """For a chain that is not as published. Empty, if it has only one form."""
    methods = [name for name in chain if name in _AS_PUBLISHED]
    if not methods:
        return ""
    papers, verb = ("their papers", "work") if methods[1:] else ("its paper", "works")
    return (
        f"Unlike in {papers}, {listed(methods)} {verb} from a guess of the label and not from the label itself; "
        "for the published form, add --as_published=true."
    )


def situation_text(situation: Situation, leak: Leak) -> str:
    if situation is Situation.DEEP_LIST and leak.in_use and leak.in_use.deep_list:
        return f"down to rank {leak.in_use.deep_list.k}"
    return SITUATIONS[situation]


def listed(words: Sequence[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
