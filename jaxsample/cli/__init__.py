"""The `jaxsample` command. It reads arguments and prints results; the library does the rest.

A command imports the library only when it runs, so that help and usage errors come at once.
"""

import os
import re
import signal
import sys
import warnings
from typing import Any, NoReturn

from jaxsample.cli import cache
from jaxsample.core.errors import JaxsampleError, UnreliableWarning
from jaxsample.core.files import remove_drafts
from jaxsample.core.imports import collect_seldom
from jaxsample.core.outputs import protecting_inputs


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and show what the user can mend as one message without a traceback.

    Given `arguments`, it is part of another program, whose signals and settings it leaves alone.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("always", UnreliableWarning)
        warnings.filterwarnings("always", cache.FAULT)
        warnings.showwarning = _show_warning
        if arguments is None:
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) != signal.SIG_IGN:  # as for a background job
                    signal.signal(number, _end)
            cache.switch_on()
            collect_seldom()
        from jaxsample.cli.commands import app

        try:
            with protecting_inputs():
                app(arguments, prog_name="jaxsample")
        except JaxsampleError as error:
            sys.exit(f"error: {_in_flags(error)}")
        except MemoryError:
            sys.exit("error: There is not enough memory. Ask for less, or lower --memory-budget.")
        except OSError as error:  # such as a full disk behind standard output
            if arguments is None:  # or Python would try to flush it again on its way out
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(f"error: {error}")


def _end(number: int, _: Any) -> NoReturn:
    """End here and now. An exception would be lost if it arose in a finaliser or a callback."""
    try:
        remove_drafts()
        if os.isatty(2):
            os.write(2, b"\n")  # to leave the line of a progress bar
    finally:
        os._exit(128 + number)


def _in_flags(message: object) -> str:
    """A message with the library's arguments spelt as this command's options."""
    plain = "allow_partial|max_draws|memory_budget|method(?==)|min_documents|min_length|max_share"
    quoted = "format|column|id_column|rows|layer|vocabulary|metadata|bins"
    return re.sub(
        rf"\b({plain})(?:=True|='(\w+)')?|`({quoted})`",
        lambda m: f"--{(m[1] or m[3]).replace('_', '-')} {m[2] or ''}".strip(),
        str(message),
    )


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if re.match(cache.FAULT, str(message)):
        cache.clear()
    else:
        print(f"warning: {_in_flags(message)}", file=sys.stderr)
