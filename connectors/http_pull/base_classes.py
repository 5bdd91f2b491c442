"""The base classes of a source that is read over HTTP: its settings and its reader."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from pydantic import SecretStr

from connectors.source import Pulled, Reader
from rules.spec.settings_base import Problem, Settings

if TYPE_CHECKING:
    from connectors.http_pull.client import EndpointClient


class BasicAuth(Settings):
    username: str
    password: SecretStr


class Endpoint(Pulled):
    host_advice: ClassVar[str] = (
        "allow the host name {host} on that server, or use one that it allows in `url`"
    )
    """What to do when the server refuses the request's `Host` header."""

    url: SecretStr
    bearer_token: SecretStr | None = None
    basic_auth: BasicAuth | None = None
    headers: dict[str, SecretStr] = {}
    """Sent with every request, such as a tenant's `X-Scope-OrgID`."""
    ca_file: str | None = None
    """The certificates to trust, in place of the usual authorities."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.bearer_token and self.basic_auth:
            yield Problem(("basic_auth",), "give `bearer_token` or `basic_auth`, not both")

    def client(self, folder: Path) -> "EndpointClient":
        from connectors.http_pull.client import EndpointClient

        return EndpointClient(self, folder)


E = TypeVar("E", bound=Endpoint)


class EndpointReader(Reader, Generic[E]):
    def __init__(self, source: E, folder: Path) -> None:
        self.source, self.client = source, source.client(folder)

    def close(self) -> None:
        self.client.close()
