"""Finding a table's columns by their usual names."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from recbole_fairness.errors import UserError, list_names, unknown_name


def normal_name(name: str) -> str:
    """`User ID`, `user_id:token` and `userId` are one name."""
    name = unicodedata.normalize("NFC", name).casefold()
    for kind in (":token_seq", ":float_seq", ":token", ":float"):
        name = name.removesuffix(kind)
    return "".join(filter(str.isalnum, name))


def _with_id(*stems: str) -> set[str]:
    return {*stems, *(f"{stem}id" for stem in stems)}


USUAL_NAMES = {
    "user": _with_id("user", "customer", "client", "member", "listener", "reviewer", "visitor") | {"uid"},
    "item": _with_id("item", "movie", "product", "track", "song", "book", "article", "video", "game")
    | {"iid", "sku", "asin", "isbn"},
    "time": {"timestamp", "time", "date", "datetime", "ts", "createdat", "ratedat", "eventtime", "unixtime"},
    "rating": {"rating", "ratings", "stars", "score"},
    "title": {
        "title",
        "movietitle",
        "tracktitle",
        "booktitle",
        "name",
        "itemname",
        "productname",
        "trackname",
    },
}


def matching(columns: Sequence[str], role: str, named: str | None) -> list[str]:
    wanted = {normal_name(named)} if named else USUAL_NAMES[role]
    return [named] if named and named in columns else [name for name in columns if normal_name(name) in wanted]


def id_columns(role: str, columns: Iterable[object]) -> list[str]:
    """Those with a usual name for the id of a user or an item, or else plain `id`."""
    names = [str(name) for name in columns]
    return matching(names, role, None) or matching(names, role, "id")


def find_column(columns: Sequence[str], role: str, named: str | None, path: Path, flag: str = "") -> str | None:
    """The column for `role`: the named one, or the only one with a usual name, or None."""
    found = matching(columns, role, named)
    if named and not found:
        raise UserError(f"{path}: {unknown_name('column', named, columns)}")
    if len(found) > 1:
        raise UserError(
            f"{path}: the {role} column could be {' or '.join(found)}. Choose with --{flag or role}_column. "
            f"The columns are: {list_names(columns)}."
        )
    return found[0] if found else None


def require_column(columns: Sequence[str], role: str, named: str | None, path: Path, flag: str = "") -> str:
    found = find_column(columns, role, named, path, flag)
    if found is None:
        raise UserError(
            f"{path}: no column has a usual name for the {role}. Name it with --{flag or role}_column. "
            f"The columns are: {list_names(columns)}."
        )
    return found


def id_column(columns: Sequence[str], role: str, own: str | None, elsewhere: str | None, path: Path) -> str:
    """Of a table of users or items: the named one, or as in the interactions, or one with a usual name."""
    name = own or next((name for name in (elsewhere, None, "id") if matching(columns, role, name)), None)
    return require_column(columns, role, name, path, f"{role}s_id")
