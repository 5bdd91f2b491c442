import contextlib

import pytest

from tests.support.daemon import daemon
from tests.support.servers.postgres import postgres


@pytest.fixture(scope="session")
def postgresql():
    with postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """The URL of an empty store, on each database in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/guardband.db"
    return request.getfixturevalue("postgresql").database()


@pytest.fixture
def start(tmp_path):
    """Starts daemons in this process, and stops them after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda config, folder=".", **options: stack.enter_context(
            daemon(tmp_path / folder, config, in_process=True, **options)
        )
