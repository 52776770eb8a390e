import os
import signal

import pytest

from tests.toys import finish, start

ON_IMPORT = """
import os, sys
sys.addaudithook(lambda event, given: event == "import" and given[0] == {module!r} and os.kill(os.getpid(), {number}))
"""


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
@pytest.mark.parametrize(
    ("module", "number"), [("typer", signal.SIGINT), ("numpy", signal.SIGTERM), ("torch._C", signal.SIGINT)]
)
def test_ctrl_c_during_start_up_gets_one_line(module, number):
    status, _, said = finish(start("doctor", prelude=ON_IMPORT.format(module=module, number=int(number))))
    assert (status, said) == (130, "Stopped. Run the same command again to go on.\n")
