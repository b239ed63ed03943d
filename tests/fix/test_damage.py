"""A kill, a full disk or a changed file loses nothing, and is named."""

import os
import resource
import signal
from pathlib import Path

import pytest

from recbole_fairness import Fix, UserError

VECTORS = "--vectors=vectors.npz"
LEACE = "--debias=leace", "--in_use=false", VECTORS


def test_after_a_kill_between_the_two_renames_the_next_command_finds_the_old_fix(shop):
    shop.fit(*LEACE)
    before = Path("fix/fix.safetensors").read_bytes()
    fresh = Fix("leace", seed=5).fit(shop.vectors, shop.gender, audit=False).set_params(strict=False)
    if (child := os.fork()) == 0:
        rename = Path.rename
        Path.rename = lambda path, target: os._exit(9) if Path(target).name == "fix" else rename(path, target)
        try:
            fresh.save("fix", overwrite=True)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert not Path("fix").exists()
    shop.apply(VECTORS)
    assert Path("fix/fix.safetensors").read_bytes() == before
    fresh.save("fix", overwrite=True)
    assert not [path for path in Path().glob(".*") if path.is_dir()]


def test_a_changed_figure_in_a_fixs_results_is_refused(shop):
    shop.fit(*LEACE)
    results = Path("fix/results.json")
    results.write_text(results.read_text().replace('"bacc": 0.5', '"bacc": 0.4', 1))
    with pytest.raises(UserError, match=r"results\.json"):
        Fix.load("fix")


def test_a_write_past_the_limit_on_a_files_size_names_the_file_and_the_cause(shop):
    shop.fit(*LEACE)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        message = shop.apply(VECTORS, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "out.npz: File too large" in message
    assert not Path("out.npz").exists()
