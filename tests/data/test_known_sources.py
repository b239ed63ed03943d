import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path
from unittest import mock

import pytest
import requests
from helpers import QUICK, flags, pairs, toy_tables

from recbole_fairness.data import importers
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import make_plan


@pytest.fixture
def archive(tmp_path):
    """Generated data in GroupLens's layout."""
    interactions, users, _ = toy_tables()
    (folder := tmp_path / "source" / "ml-1m").mkdir(parents=True)
    (folder / "ratings.dat").write_text(
        "".join(f"{int(u[1:])}::{int(i)}::5::{t}\n" for u, i, t in interactions.to_numpy())
    )
    (folder / "users.dat").write_text(
        "".join(f"{int(u[1:])}::{g or 'M'}::{a}::4::01234\n" for u, g, a in users.to_numpy())
    )
    (folder / "movies.dat").write_bytes(
        "".join(f'{i}::"Léon": Part {i} (1994)::Drama\n' for i in range(90)).encode("latin-1")
    )
    return Path(shutil.make_archive(str(tmp_path / "source" / "ml-1m"), "zip", folder.parent, "ml-1m"))


@pytest.fixture
def server(archive, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(importers, "URL", f"http://127.0.0.1:{running.server_port}/ml-1m.zip")
        yield
        running.shutdown()


def test_zip_and_folder_give_the_same_files(cli, archive):
    cli("import", "ml-1m", archive)
    cli("import", "ml-1m", archive.with_suffix(""), "--data_path=other")
    assert all(
        path.read_bytes() == Path("other/ml-1m", path.name).read_bytes() for path in Path("dataset/ml-1m").iterdir()
    )
    population = read_population(make_plan({"dataset": "ml-1m"}))
    assert population.item_columns["title"][0] == f'"Léon": Part {population.item_ids[0]} (1994)'


def test_a_failed_download_says_what_to_do_and_a_retry_works(cli, archive, server, monkeypatch):
    command = flags(dataset="ml-1m", model="MostPop", **QUICK)
    monkeypatch.setattr("pooch.core.time", mock.Mock())  # it waits between its tries
    assert "checksum is wrong" in cli(*command, status=2).err
    monkeypatch.setattr(importers, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    moved = archive.rename(archive.with_name("away"))
    assert "recbole-fair import ml-1m" in cli(*command, status=2).err
    assert not Path("dataset").exists()
    assert not Path("runs").exists()
    moved.rename(archive)
    assert "MostPop on ml-1m" in cli(*command).out


def test_something_else_than_movielens_is_refused(cli, archive):
    archive.write_bytes(archive.read_bytes()[:500])
    assert "cannot be read" in cli("import", "ml-1m", archive, status=2).err
    assert "no ratings.dat" in cli("import", "ml-1m", ".", status=2).err


@pytest.mark.parametrize("with_counts", [True, False])
def test_lfm2b_db(cli, with_counts):
    ages = [18, 19, 32, 33, 39, 40, -1, 96] * 4
    Path("sampled_100000_items_demo.txt").write_text(
        "".join(f"n{u}\t\t{age}\t{'mf'[u // 16]}\t2010\n" for u, age in enumerate(ages))
    )
    Path("sampled_100000_items_tracks.txt").write_text("".join(f'"Band\tSong {t}\n' for t in range(32)))
    rows = [(u, (u - step) % 32, 1 if step == 9 else 2)[: 2 + with_counts] for u in range(32) for step in range(10)]
    Path("sampled_100000_items_inter.txt").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    cli("import", "lfm2b-db", ".")
    population = read_population(
        make_plan({"dataset": "lfm2b-db", "config_files": "paper/ProtoMF.yaml paper/lfm2b-db.yaml"})
    )
    assert population.attributes["age"].sizes == {"<=18": 4, "19-32": 8, "33-39": 8, ">=40": 4}
    assert pairs(population, "test") == {(str(u), str((u - 9 + with_counts) % 32)) for u in range(32)}
    assert population.item_columns["title"][1] == '"Band - Song 1'


def test_a_download_is_tried_again_after_a_pause(cli, monkeypatch):
    downloader, pause = mock.Mock(side_effect=requests.ConnectionError), mock.Mock()
    monkeypatch.setattr("pooch.HTTPDownloader", lambda **_: downloader)
    monkeypatch.setattr("time.sleep", pause)
    cli("--dataset=ml-1m", status=2)
    assert (downloader.call_count, pause.call_count) == (3, 2)
