"""The command line: parse, call one stage, print. Stages are imported when they run, so --help is quick."""

# ruff: noqa: I001
import gc
import io
import os
import sys

from csan import console, ranks
from csan.cli import data, training, captions, scores, tools  # noqa: F401  (each adds its commands, in this order)
from csan.cli.app import app
from csan.errors import CsanError, reason

_INTERRUPTED = 130


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    console.speak()
    # Reading COCO's captions makes millions of lists, and at its usual pace the collector walks them again and again.
    gc.set_threshold(200_000)
    try:
        app(prog_name="csan")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            console.note("Stopped. Run the same command again to go on.")
        raise
    except CsanError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename or 'A file operation failed'}: {reason(error)}.")
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in _NO_MEMORY):
            raise
        _fail("Out of memory. Lower --batch-size, --width or --beam-size, and run it again.")
    finally:
        ranks.leave()


_NO_MEMORY = ("out of memory", "can't allocate memory")


def _fail(message: str) -> None:
    # Under torchrun every process that fails says why: the launcher may stop the first before it speaks.
    prefix = "Error" if ranks.is_first() else f"Error (process {os.environ['RANK']})"
    print(f"{prefix}:", "\n".join(map(console.plain, message.split("\n", 1))), file=sys.stderr)
    sys.exit(1)
