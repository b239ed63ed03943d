"""LFM2B-DemoBias: headerless tab-separated files whose ids are row numbers."""

from pathlib import Path

import pandas as pd

from recbole_fairness.data.atomic import to_numbers
from recbole_fairness.data.importing import Imported
from recbole_fairness.data.movielens import read_headerless
from recbole_fairness.data.tables import TEXT
from recbole_fairness.errors import UserError, list_names

_STEM = "sampled_100000_items"
_LEAST_PLAYS = 2


def read_lfm2b_db(folder: Path, encoding: str | None = None) -> Imported:
    def text(kind: str) -> str:
        path = folder / f"{_STEM}_{kind}.txt"
        if not path.is_file():
            raise UserError(f"{folder} has no {path.name}, so it is not LFM2B-DemoBias.")
        try:
            return path.read_text(encoding or "utf-8-sig")
        except (UnicodeError, LookupError) as error:
            raise UserError(f"{path} is not {encoding or 'UTF-8'} text. Set --encoding.") from error

    users = _numbered(text("demo"), "user_id", ["name", "country", "age", "gender", "date"], "demo")
    tracks = _numbered(text("tracks"), "item_id", ["artist", "title"], "tracks")
    tracks["title"] = tracks["artist"] + " - " + tracks["title"]
    listens = read_headerless(text("inter"), ["user_id", "item_id", "play_count"], 2, f"{_STEM}_inter.txt")
    notes = [f"Read {len(listens):,} listens, {len(users):,} users and {len(tracks):,} tracks."]
    for column, table in (("user_id", users), ("item_id", tracks)):
        strangers = listens[column][~listens[column].isin(table[column])]
        if len(strangers):
            raise UserError(
                f"{_STEM}_inter.txt has a {column} that is no row number of its table: "
                f"{list_names(strangers.unique()[:5])}."
            )
    listens["timestamp"] = listens.index.astype(TEXT)
    notes.append("The files have no times, so the order of the rows stands for time.")
    if "play_count" in listens:
        enough = to_numbers(listens["play_count"], "The play count") >= _LEAST_PLAYS
        notes.append(f"Dropped {(~enough).sum():,} listens with fewer than {_LEAST_PLAYS} plays.")
        listens = listens[enough]
    kept = users[["user_id", "country", "age", "gender"]]
    return Imported({"inter": listens, "user": kept, "item": tracks}, notes=notes)


def _numbered(text: str, id_column: str, columns: list[str], kind: str) -> pd.DataFrame:
    # A row's number is its id, so no line may be skipped, however empty.
    rows = [line.split("\t") for line in text.rstrip("\n").split("\n")]
    for number, row in enumerate(rows):
        if len(row) != len(columns):
            raise UserError(f"Line {number + 1} of {_STEM}_{kind}.txt should have: {', '.join(columns)}.")
    table = pd.DataFrame(rows, columns=columns, dtype=TEXT)
    table.insert(0, id_column, table.index.astype(TEXT))
    return table
