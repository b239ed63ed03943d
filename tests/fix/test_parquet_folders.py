"""Folders of Parquet parts, as Spark and Dask write them."""

import os
import shutil
import signal
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
from populations import candidates_of, fitted, population

from recbole_fairness.data.user_labels import UserTable
from recbole_fairness.data.vector_files import read_vectors
from recbole_fairness.fix import parts
from recbole_fairness.fix.cluster import Workers, run_on_cluster

APPLY = "apply", "fix", "--vectors=vectors", "--output=out"


def write_parts(folder, table, count=4):
    """With Spark's marks, and a part without rows."""
    Path(folder).mkdir()
    for number, rows in enumerate([*np.array_split(np.arange(len(table)), count), []]):
        table.iloc[rows].to_parquet(f"{folder}/part-{number:05}.snappy.parquet", index=False)
    Path(folder, "_SUCCESS").touch()
    Path(folder, ".part-00000.snappy.parquet.crc").write_text("crc")


@pytest.fixture(autouse=True)
def vectors(own_directory):
    vectors = population()[0].astype("f4")
    write_parts("vectors", pd.DataFrame({"id": range(len(vectors)), "features": list(vectors)}))
    fitted("blind").save("fix")
    return vectors


def assert_is_whole(vectors):
    written = pd.read_parquet("out")
    assert written["id"].tolist() == list(range(len(vectors)))
    assert np.array_equal(np.stack(written["features"]), fitted("blind").transform(vectors))
    assert Path("out/_SUCCESS").exists()
    assert not Path("out.unfinished").exists()


def test_folders_are_audited_as_single_files_are(cli):
    _, labels, seen = population()
    users = pd.DataFrame({"user_id": range(len(labels)), "group": np.where(labels, "F", "M")})
    users.to_parquet("users", partition_cols=["group"])
    write_parts("seen", seen)
    for name, table in (("users", users), ("seen", seen), ("vectors", pd.read_parquet("vectors"))):
        table.to_parquet(f"{name}.parquet")
    audit = "audit", "--attribute=group", "--attackers=lda", "--in_use_attackers=lda", "--verbose"
    flags = "--users=users", "--vectors=vectors", "--seen=seen"
    from_folders, from_files = (cli(*audit, *(flag + end for flag in flags)).out for end in ("", ".parquet"))
    assert "20 known items" in from_folders
    assert from_folders.split() == from_files.replace(".parquet", "").split()


def test_apply_writes_a_folder_of_the_same_form_and_replaces_only_its_own(cli, vectors):
    assert "2,000" in cli(*APPLY, "--strict").out
    assert_is_whole(vectors)
    cli(*APPLY)
    assert_is_whole(vectors)
    shutil.copytree("fix", "other")
    assert "not written by apply" in cli(*APPLY[:3], "--output=other", status=2).err
    assert "lies inside vectors" in cli(*APPLY[:3], "--output=vectors/safe", status=2).err


def test_candidates_and_histories_in_any_parts_give_the_lists_of_single_files(cli):
    vectors, _, seen = population(300, seed=4)
    fitted("blind_lists").save("lists")
    for name, table in (("candidates", candidates_of(vectors)), ("seen", seen)):
        write_parts(name, table.sample(frac=1, random_state=0))
        table.to_parquet(f"{name}.parquet")
    for end in ("", ".parquet"):
        cli("apply", "lists", f"--candidates=candidates{end}", f"--seen=seen{end}", f"--output=served{end}")
    in_parts, whole = (
        pd.read_parquet(name).sort_values(["user_id", "rank"], ignore_index=True)
        for name in ("served", "served.parquet")
    )
    assert Path("served/_SUCCESS").exists()
    pd.testing.assert_frame_equal(in_parts, whole)


def test_a_job_that_was_stopped_looks_unfinished_and_a_second_call_does_the_rest(cli, vectors):
    work = parts._apply_to_part

    def stop_at_the_third(part):
        if "00002" in part.source.name:
            raise KeyboardInterrupt
        return work(part)

    with mock.patch.object(parts, "_apply_to_part", stop_at_the_third):
        cli(*APPLY, status=130)
    assert not Path("out").exists()
    assert not Path("out.unfinished/_SUCCESS").exists()
    Path("vectors/part-00000.snappy.parquet").touch()
    with mock.patch.object(parts, "_apply_to_part", side_effect=work) as counted:
        assert "2,000" in cli(*APPLY).out
    assert [call.args[0].source.name[9] for call in counted.call_args_list] == ["0", "2", "3"]
    assert_is_whole(vectors)


def test_strict_judges_the_parts_together_and_leaves_nothing(cli, vectors):
    write_parts("turned", pd.DataFrame({"id": range(len(vectors)), "features": list(-vectors)}), count=40)
    assert "resembles" in cli(*APPLY[:2], "--vectors=turned", "--output=out", "--strict", status=3).err
    assert not list(Path().glob("out*"))


def test_parts_are_joined_by_their_columns_names(cli, vectors):
    table = pd.DataFrame(vectors).add_prefix("d").assign(user_id=range(len(vectors)))
    Path("mixed").mkdir()
    table[:1000].to_parquet("mixed/a.parquet", index=False)
    table[1000:].iloc[:, ::-1].to_parquet("mixed/b.parquet", index=False)
    assert np.array_equal(read_vectors(Path("mixed"), "user", None, []).values, vectors)
    cli("apply", "fix", "--vectors=mixed", "--output=out", "--strict")
    assert np.array_equal(pd.read_parquet("out")[table.columns[:-1]], fitted("blind").transform(vectors))
    table[1000:].rename(columns={"d0": "D0"}).to_parquet("mixed/b.parquet", index=False)
    assert "differ in these columns: D0, d0" in cli("apply", "fix", "--vectors=mixed", "--output=out", status=2).err


def test_an_empty_first_part_and_ids_in_the_names_of_subfolders_are_read_as_written():
    users = pd.DataFrame({"user_id": ["007", "7"], "gender": ["F", "M"]})
    users.to_parquet("users", partition_cols=["user_id"])
    pd.DataFrame({"gender": []}, dtype=object).to_parquet("users/a.parquet", index=False)
    found = UserTable.read(Path("users"), {"gender": "gender"}, None, [])
    assert found.values["gender"].to_dict() == {"007": "F", "7": "M"}


def test_a_folder_that_is_named_like_the_work_folder_is_left_alone(cli, vectors):
    shutil.copytree("vectors", "out.unfinished")
    for source in ("out.unfinished", "vectors"):
        assert "not written by apply" in cli("apply", "fix", f"--vectors={source}", "--output=out", status=2).err
    assert len(pd.read_parquet("out.unfinished")) == len(vectors)


def test_a_finished_part_that_was_cut_short_is_made_again(cli, vectors):
    with mock.patch.object(parts, "_publish", side_effect=KeyboardInterrupt):
        cli(*APPLY, status=130)
    os.truncate("out.unfinished/part-00001.snappy.parquet", 100)
    cli(*APPLY)
    assert_is_whole(vectors)


@pytest.mark.parametrize(
    ("stray", "message"), [("_temporary", "has not finished"), ("_delta_log", "Delta Lake"), ("notes.csv", "notes.csv")]
)
def test_a_folder_that_is_not_whole_parquet_is_refused(cli, stray, message):
    Path("vectors", stray).touch()
    assert message in cli(*APPLY, status=2).err


@pytest.mark.slow
def test_a_killed_worker_loses_nothing(cli, vectors):
    killed = []

    def kill_a_worker():
        deadline = time.monotonic() + 120
        while not list(Path("out.unfinished").glob("*.parquet")) and time.monotonic() < deadline:
            time.sleep(0.002)
        for child in psutil.Process().children():
            if "spawn_main" in " ".join(child.cmdline()):
                child.kill()
                killed.append(child)

    Path("vectors").rename("whole")
    write_parts("vectors", pd.read_parquet("whole"), count=60)
    (killer := threading.Thread(target=kill_a_worker)).start()
    cli(*APPLY, "--workers=1")
    killer.join()
    assert killed
    assert_is_whole(vectors)


def test_a_task_that_ends_its_worker_takes_no_other_with_it(tmp_path):
    def work(task):
        if task == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return 10 * task

    import dask
    import distributed  # noqa: F401 (its defaults must be there before any is set, or they are lost afterwards)

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0, "distributed.deploy.lost-worker-timeout": "1ms"}),
        Workers(count=1).client(threads=1, shared=tmp_path) as client,
    ):
        assert dict(run_on_cluster(client, work, range(4))) == {0: None, 1: 10, 2: 20, 3: 30}
