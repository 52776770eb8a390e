"""Ctrl-C at any moment, start-up included. It is imported first, so it imports little."""

import os
import signal
from types import FrameType

INTERRUPTED = 130
STOPPED = "Stopped. Run the same command again to go on."


def handle(speak: bool) -> None:
    def stop(_: int, frame: FrameType | None) -> None:
        # An interrupt inside a library's import comes out as another error, or aborts the process. So end at once,
        # which every stage survives as it does a kill.
        if _importing(frame):
            show_cursor = "\x1b[?25h" if os.isatty(2) else ""  # a progress bar hides it
            os.write(2, f"{show_cursor}{STOPPED}\n".encode() if speak else b"")
            os._exit(INTERRUPTED)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is for a job in the background
        signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)  # Docker and Slurm stop a job as Ctrl-C does


def _importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
