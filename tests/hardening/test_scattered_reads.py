"""Labels for events all over the store leave the daemon no larger than it was."""

import os
import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_segments_that_are_read():
    as_in_the_daemon = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-m", "tests.hardening.scattered_reads"]
    grown_mib = float(subprocess.check_output(command, cwd=ROOT, env=as_in_the_daemon))
    assert grown_mib < 40  # The segments hold 380 MiB.
