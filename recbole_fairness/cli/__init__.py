"""The command line. Its modules import the rest only after parsing, so `--help` answers at once."""

import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial

from recbole_fairness.errors import Caution, ProtectionLostError, UserError, printable, unknown_name
from recbole_fairness.startup import yield_idle_cores

_COMMANDS = {
    "import": "import_data",
    "recommend": "recommend",
    "explain": "explain",
    "export": "export",
    "audit": "audit",
    "fit": "fit",
    "apply": "apply",
    "release": "release",
    "compare": "compare",
    "models": "models",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line.

    Args:
        arguments: What follows `recbole-fair`. None takes the process's own.

    Returns:
        The exit status: 0, 2 for a mistake in the input, 3 for lost protection or a failed gate of `audit`, 1 for a
        fault of the machine, 130 for Ctrl-C. An error in the program itself is raised.
    """
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except ProtectionLostError as loss:
        return _fail(f"Refused: {loss}", 3)
    except UserError as error:
        return _fail(f"Error: {error}", 2)
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return _fail("Interrupted. An unfinished run goes on with: recbole-fair --resume RUN", 130)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (
        NotADirectoryError,
        IsADirectoryError,
        FileExistsError,
        FileNotFoundError,
        PermissionError,
    ) as error:
        return _fail(f"Error: {error}", 2)
    except (OSError, MemoryError) as error:
        return _fail(f"Error: {_cause_of(error)}. Finished files are whole, and an unfinished run can be resumed.", 1)


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror or error.args[0]}"
    return repr(error)


def _run(arguments: list[str]) -> int:
    module = "run"
    if arguments and not arguments[0].startswith("-"):
        command = arguments.pop(0)
        if command not in _COMMANDS:
            raise unknown_name("command", command, _COMMANDS)
        module = _COMMANDS[command]
    with warnings.catch_warnings(action="always", category=Caution):
        warnings.showwarning = partial(_show, warnings.showwarning)
        return importlib.import_module(f"{__name__}.{module}").main(arguments) or 0


def program() -> int:
    """`main`, for a process that does nothing else."""
    yield_idle_cores()
    atexit.register(gc.freeze)  # Python's last search of the libraries' objects would take two seconds
    return main()


def _show(usual: Callable[..., None], message: object, category: type, *where: object) -> None:
    if category is Caution:
        print(printable(f"Warning: {message}"), file=sys.stderr)
    else:
        usual(message, category, *where)


def _fail(message: str, status: int) -> int:
    print(printable(message), file=sys.stderr)
    return status
