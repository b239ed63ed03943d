"""The pool that runs attacks side by side."""

import os
from functools import partial

import pytest

from recbole_fairness.audit.pool import Attack, AttackPool
from recbole_fairness.audit.results import Probe
from recbole_fairness.process import torch_threads


def attack(number, work=None):
    """Its result has its number, and that of the process that ran it."""
    return Attack(str(number), Probe, work or (lambda: Probe(bacc=number, acc=os.getpid())))


def test_an_attack_runs_once_however_often_it_is_listed_and_never_if_it_is_finished():
    ran, steps = [], []

    def work(number):
        ran.append(number)
        return Probe(bacc=number, acc=0)

    first, second, known = (attack(number, partial(work, number)) for number in range(3))
    with AttackPool(finished={known.key: {"bacc": 7, "acc": 0}}) as pool:
        pool.start([first, first])
        measured = pool.run([first, second, known], lambda *step: steps.append(step))
    assert (ran, steps) == ([0, 1], [(1, 2), (2, 2)])
    assert [measured[own].bacc for own in (first, second, known)] == [0, 1, 7]


def test_a_helper_begins_before_the_results_are_asked_for_and_its_error_reaches_the_caller():
    early, failing = attack(0), attack(1, lambda: 1 / 0)
    with torch_threads(2), AttackPool(10_000) as pool:
        pool.start([early])
        next(iter(pool._open)).result()
        assert pool.run([])[early].acc != os.getpid()
        pool.start([failing])
        next(iter(pool._open)).exception()
        with pytest.raises(ZeroDivisionError):
            pool.run([])
