"""The command line: parse, call one stage, print. Stages are imported when they run, so --help is quick."""

import sys

from csan import ranks
from csan.cli import interrupts


def main() -> None:
    interrupts.handle(speak=ranks.is_first())
    try:
        from csan.cli.commands import run

        run()
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, SystemExit) and stop.code != interrupts.INTERRUPTED:
            raise
        if ranks.is_first():
            print(interrupts.STOPPED, file=sys.stderr)
        sys.exit(interrupts.INTERRUPTED)
