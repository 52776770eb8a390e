"""All the commands, and what becomes of their errors."""

# ruff: noqa: I001
import atexit
import gc
import io
import signal
import sys
import time
import warnings

from csan import console, ranks
from csan.cli import data, training, captions, library, serve, scores, tools  # noqa: F401  (each adds its commands, in this order)
from csan.cli.app import app
from csan.device import tune_process
from csan.errors import CsanError, reason

_NO_MEMORY = ("out of memory", "can't allocate memory")
_LOST_PEER = ("gloo", "Connection")


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    console.speak()
    warnings.filterwarnings("ignore", module=r"PIL\.")  # of damaged metadata, with no word of which photo
    tune_process()
    # Reading COCO's captions makes millions of lists, and at its usual pace the collector walks them again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # Python's last collection would spend a second on torch's modules
    try:
        app(prog_name="csan")
    except CsanError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename or 'A file operation failed'}: {reason(error)}.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in _NO_MEMORY):
            _fail("Out of memory. Lower --batch-size, --width or --beam-size, and run it again.")
        if str(error).startswith("Symlink loop"):  # from Path.resolve, before Python 3.13
            _fail(f"{reason(error)}. Mend the link, or give another path.")
        if "no kernel image" in str(error):
            _fail("This PyTorch has no kernels for this GPU. `csan doctor` gives the remedy; or use --device cpu.")
        if ranks.size() > 1 and any(sign in str(error) for sign in _LOST_PEER):
            _fail("Another process of this job has stopped. Run the same command again to go on.")
        raise
    finally:
        ranks.leave()


def _fail(message: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not ranks.is_first():
        # If the first process has met the same fault, it speaks for all and the launcher ends this one.
        time.sleep(5)
        message = f"In process {ranks.rank()}: {message}"
    print("Error:", "\n".join(map(console.plain, message.split("\n", 1))), file=sys.stderr)
    sys.exit(1)
