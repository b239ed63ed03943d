"""What the commands' parsers share."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from recbole_fairness.errors import UserError, printable, unknown_name


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See: {self.prog} --help")

    def parse(self, arguments: Sequence[str], with_settings: bool = False) -> argparse.Namespace:
        """With `with_settings`, flags that this parser does not know are settings, as for a run."""
        options, rest = self.parse_known_args(arguments)
        if with_settings:
            from recbole_fairness.run.layers import flag_settings, user_layer

            options.settings = user_layer(flag_settings(split_flags(rest)))
            return options
        if rest:
            raise unknown_name("option", rest[0].partition("=")[0], self._option_string_actions)
        return options

    def add_users(self, required: bool = True) -> None:
        self.add_argument("--users", type=Path, required=required, help="a table of user_id and the attributes")
        self.add_argument("--attribute", required=required, help="its column, or several parted by commas")

    def add_workers(self, when: str = "") -> None:
        where = self.add_mutually_exclusive_group()
        where.add_argument("--workers", type=int, help=f"{when}run on this many local Dask workers")
        where.add_argument("--scheduler", metavar="ADDRESS", help=f"{when}run on the Dask cluster at this address")

    def add_items(self) -> None:
        self.add_argument("--items", type=Path, help="a table of item_id and the column that --item_attribute names")

    def add_source(self) -> None:
        source = self.add_mutually_exclusive_group(required=True)
        source.add_argument(
            "--vectors", type=Path, help="an .npz as export writes it, or a table of user_id and numbers"
        )
        source.add_argument("--candidates", type=Path, help="a table of user_id, item_id and score")
        self.add_argument("--seen", type=Path, help="a table of user_id and item_id, which lists leave out")
        self.add_argument("--encoding", help="of text files (default: UTF-8)")

    def add_switch(self, flag: str, help: str) -> None:
        """`--flag`, `--flag=true` and `--flag false` all work, as for a run's settings."""
        self.add_argument(flag, nargs="?", const=True, default=False, type=boolean, metavar="BOOL", help=help)

    def add_strict(self) -> None:
        refusing = "exit with 3, and write no output, if that has lost its protection (the default)"
        self.add_argument("--strict", nargs="?", const=True, default=True, type=boolean, metavar="BOOL", help=refusing)
        self.add_argument("--no-strict", "--no_strict", dest="strict", action="store_false", help="only warn of that")

    def add_verbose(self) -> None:
        self.add_switch("--verbose", "print all figures and warnings, and not only the answer")

    def add_threads(self) -> None:
        self.add_argument("--threads", type=_count, help="CPU threads (default: torch's choice)")

    def add_hiding(self) -> None:
        self.add_argument("--hide", help="attributes to hide, or none (default: all that the run was fitted for)")
        self.add_argument("--strength", type=float, default=1.0, help="from 0, the base model, to 1 (default)")

    def add_preferences(self) -> None:
        self.add_argument(
            "--preferences",
            metavar="FILE",
            help="a table of user_id, hide and strength; users that it does not list get --hide and --strength",
        )
        self.add_argument("--encoding", help="of text files (default: UTF-8)")


def boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _count(text: str) -> int:
    if not text.isdigit() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError("it takes a whole number from 1 to 1024")
    return int(text)


def tell(*lines: object) -> None:
    """Notes go to standard error, so that standard output holds only the result."""
    for line in lines:
        print(printable(line), file=sys.stderr)


def split_flags(arguments: Sequence[str]) -> dict[str, str]:
    """`--key=value`, `--key value`, and a bare `--key` for true. Only `--config_files` takes several."""
    flags: dict[str, list[str]] = {}
    key = None
    for argument in arguments:
        if argument.startswith("--"):
            key, equals, value = argument[2:].partition("=")
            if key in flags and key != "config_files":
                raise UserError(f"--{key} is given twice.")
            flags.setdefault(key, []).extend([value] if equals else [])
        elif key is None or (flags[key] and key != "config_files"):
            raise UserError(f"Unexpected '{argument}'. Write --name=value, and lists as a,b without spaces.")
        else:
            flags[key].append(argument)
    for key in flags.keys() & {
        "model",
        "dataset",
        "base",
        "output_dir",
        "resume",
        "data_path",
        "config_files",
    }:
        if not any(flags[key]):
            raise UserError(f"--{key} needs a value.")
    return {key: " ".join(values) if values else "true" for key, values in flags.items()}
