"""recbole-fair import : write a data set's atomic files."""

import shlex
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from recbole_fairness.cli.parsing import Parser
from recbole_fairness.errors import UserError, printable, unknown_name

_SOURCES = {
    "ml-1m": "GroupLens's MovieLens-1M, from its zip or folder",
    "lfm2b-db": "LFM2B-DemoBias, from the folder of its sampled_100000_items_*.txt",
    "table": "your own tables: CSV, TSV, Parquet or Excel, compressed or not",
}


def _parser(source: str) -> Parser:
    parser = Parser(prog=f"recbole-fair import {source}", description=f"Import {_SOURCES[source]}.")
    if source == "table":
        parser.add_argument("--name", required=True, help="the data set's name, for --dataset")
        parser.add_argument("--interactions", required=True, type=Path, help="a row for each user and item")
        parser.add_argument("--users", type=Path, help="a row for each user (default: attributes in --interactions)")
        parser.add_argument("--items", type=Path, help="a row for each item, with its title")
        for role in ("user", "item", "time", "rating", "title"):
            parser.add_argument(f"--{role}_column", help=f"the {role} column, if its name is not a usual one")
        for table in ("users", "items"):
            parser.add_argument(f"--{table}_id_column", help=f"the id column of --{table}, if it has another name")
        parser.add_argument("--time_format", help="how dates are written, such as %%d/%%m/%%Y")
        parser.add_argument("--min_rating", type=float, help="runs keep only ratings of at least this")
    else:
        parser.add_argument("path", type=Path)
        parser.set_defaults(name=source)
    parser.add_argument("--encoding", help=f"of text files (default: {'latin-1' if source == 'ml-1m' else 'UTF-8'})")
    parser.add_argument("--data_path", type=Path, default=Path("dataset"), help="where to write (default: dataset)")
    parser.add_switch("--overwrite", "replace an earlier import of the same name")
    return parser


def main(arguments: Sequence[str]) -> None:
    if not arguments:
        raise UserError(f"Say what to import: {', '.join(_SOURCES)}.")
    source = arguments[0]
    if source in ("-h", "--help"):
        print(
            "usage: recbole-fair import SOURCE ...\n",
            *(f"  {k:10}{v}" for k, v in _SOURCES.items()),
            sep="\n",
        )
        return
    if source not in _SOURCES:
        raise unknown_name("source", source, _SOURCES)
    options = _parser(source).parse(arguments[1:])

    from recbole_fairness.data.importers import check_destination, read_lfm2b_db, read_ml_1m, write_dataset
    from recbole_fairness.data.table_import import TableOptions, read_tables

    folder = check_destination(options.data_path.expanduser(), options.name, options.overwrite)
    if source == "table":
        chosen = TableOptions(**{field.name: getattr(options, field.name) for field in fields(TableOptions)})
        imported = read_tables(options.interactions, options.users, options.items, chosen)
    else:
        imported = (read_ml_1m if source == "ml-1m" else read_lfm2b_db)(options.path, options.encoding)
    write_dataset(folder, imported, options.overwrite)
    print(printable("\n".join(imported.notes)))
    name, data_path = shlex.quote(options.name), shlex.quote(str(options.data_path))
    print(f"Next: recbole-fair --dataset={name} --data_path={data_path} --debias=blind,blind_lists")
