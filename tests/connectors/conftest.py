import pytest

from tests.support.servers.mlflow import mlflow


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    """One for all tests, since it is slow to start."""
    with mlflow(tmp_path_factory.mktemp("mlflow")) as server:
        yield server
