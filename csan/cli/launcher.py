"""`--processes N`: torchrun's engine, without its tracebacks for what the processes have explained already."""

import logging
import os
import sys
import uuid

from csan.cli import interrupts


def launch(processes: int, arguments: list[str], libuv: bool = sys.platform != "win32") -> int:
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    logging.disable(logging.CRITICAL)
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=processes,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        local_addr="127.0.0.1",
        max_restarts=0,
    )
    if not libuv:
        # PyTorch for Windows lacks it, and torchrun's own sockets ignore USE_LIBUV. So it meets itself in a file.
        os.environ.update(USE_LIBUV="0", TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
        config.rdzv_endpoint, config.rdzv_configs["store_type"] = "", "file"
    try:
        elastic_launch(config, sys.executable)("-m", "csan", *arguments)
    except (SignalException, KeyboardInterrupt):
        return interrupts.INTERRUPTED
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            print(
                f"Error: process {rank} was killed ({failure.signal_name()}). Run it again to go on.", file=sys.stderr
            )
        return max(failure.exitcode, 1)
    return 0


if __name__ == "__main__":
    interrupts.handle(speak=False)
    sys.exit(launch(int(sys.argv[1]), sys.argv[2:]))
