"""Runs `guardband replay` in a child process, so that the caller's modules cannot shadow the engine's."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from guardband.errors import Error


def run_replay(
    arguments: Sequence[str], columns: Sequence[str], write: Callable[[set[str]], None] | None
) -> dict[str, Any]:
    """The JSON that the command prints.

    With `write`, the command first says which of `columns` its rules read, and waits until those are written.
    """
    command = [_program(), "replay", "--json", *(["--choose-columns"] if write else []), *arguments]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=_environment()) as child,
    ):
        assert child.stdin and child.stdout
        try:
            with contextlib.suppress(BrokenPipeError), child.stdin:  # it ends early if the rules are bad
                if write:
                    child.stdin.write(json.dumps(columns).encode() + b"\n")
                    child.stdin.flush()
                    if chosen := child.stdout.readline():
                        write(set(json.loads(chosen)))
            printed = child.stdout.read()
        except BaseException:
            child.kill()
            raise
        if status := child.wait():
            errors.seek(0)
            lines = errors.read().decode(errors="replace").splitlines()
            cause = "\n".join(line.removeprefix("error: ") for line in lines)
            raise Error(cause or f"the replay ended with status {status}")
    return dict(json.loads(printed))


def _program() -> str:
    """Find the `guardband` command, first in this Python environment and then on the PATH."""
    own = [os.path.dirname(sys.executable), sysconfig.get_path("scripts")]
    own.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    if found := shutil.which("guardband", path=os.pathsep.join([*own, os.environ.get("PATH", "")])):
        return found
    raise Error("a replay needs the command `guardband`: install the daemon, here or anywhere on the PATH")


def _environment() -> dict[str, str]:
    """Return the child's environment, with only this package's folder left in PYTHONPATH.

    Other folders could hold a module, such as `rules.py`, that shadows one of the engine's.
    """
    home = Path(__file__).resolve().parents[1]
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    kept = [folder for folder in folders if folder and Path(folder).resolve() == home]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(kept)}
