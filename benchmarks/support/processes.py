"""Timing whole processes."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

GUARDBAND = Path(sys.executable).with_name("guardband")


class Cost(NamedTuple):
    seconds: float
    mib: float


def once(*command, env=None, exits=0) -> Cost:
    """Wall time and peak memory. GNU time forks from a small process, so the peak is the command's own."""
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | (env or {})
    began = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=env,
    )
    if done.returncode != exits:
        raise RuntimeError(f"{command} failed: {done.stderr.decode()[-2000:]}")
    return Cost(time.perf_counter() - began, int(done.stderr.split()[-1]) / 1024)


def median(*command, runs=3, env=None) -> Cost:
    """The middle run, after one that warms the caches."""
    once(*command, env=env)
    return sorted(once(*command, env=env) for _ in range(runs))[runs // 2]
