"""The settings that say where the daemon listens and keeps its state, and who may call it."""

import re
from typing import Annotated, Literal

import pydantic
from pydantic import AfterValidator, SecretStr

from rules.core.quantities import DAY, Duration
from rules.spec.settings_base import Settings, unresolved

Scope = Literal["ingest", "read", "events", "review", "admin"]


def _address(listen: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]*)):([0-9]{1,5})", listen)
    if not match or int(match[3]) > 65535:
        raise ValueError(
            f"{listen[:60]!r} is not an address; write HOST:PORT, as in 127.0.0.1:9788 or [::1]:9788"
        )
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def _listen(listen: str) -> str:
    if not unresolved(listen):
        _address(listen)
    return listen


def _store(url: SecretStr) -> SecretStr:
    text = url.get_secret_value()
    if not unresolved(text) and not re.match(
        r"sqlite:///(?!:memory:)[^?]|postgres(ql)?(\+psycopg)?://", text
    ):
        raise ValueError("a store is sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE")
    return url


def _web_address(url: str) -> str:
    if not unresolved(url) and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url):
        raise ValueError("write a URL such as https://guardband.example.com")
    return url.rstrip("/")


def _token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not unresolved(text) and not re.fullmatch(r"[!-~]+", text):
        raise ValueError("a token is printable ASCII with no spaces; make one with `openssl rand -hex 24`")
    return SecretStr(text)


class Token(Settings):
    token: Annotated[SecretStr, AfterValidator(_token)]
    scopes: tuple[Scope, ...] = pydantic.Field(min_length=1)
    """`ingest` posts events and labels, `read` reads state and switches, `events` reads the kept events of
    incidents, `review` leases and answers audits, and `admin` may do everything."""

    def allows(self, scope: Scope) -> bool:
        return scope in self.scopes or "admin" in self.scopes


class Tls(Settings):
    cert_file: str
    """The certificate and its chain, in PEM."""
    key_file: str
    client_ca_file: str | None = None
    """If set, every caller must also show a certificate that this authority signed."""


class Retention(Settings):
    incidents: Duration = 400 * DAY
    """How long a closed incident is kept."""
    idempotency_keys: Duration = DAY
    """How long a repeated `Idempotency-Key` is noticed."""
    set_aside: Duration = 7 * DAY
    """How long a batch that could not be judged is kept, and tried again at each start and reload."""


class Limits(Settings):
    inbox_mib: int = pydantic.Field(default=1024, gt=0)
    """How much of one source may wait in the store to be judged. Past it, posts get 429 and reads pause."""
    in_flight_mib: int = pydantic.Field(default=64, ge=16)
    """How much may wait in memory to be stored. Past it, posts get 429."""
    kept_mib: int = pydantic.Field(default=1024, gt=0)
    """How much one source's kept events may take in the store. Past it, the oldest go."""
    metric_series: int = pydantic.Field(default=10_000, gt=0)
    """The most series that /metrics lists one by one, the worst first."""


class Cache(Settings):
    """A replica's local files, by which it finds ids and waiting events. They can be made again."""

    folder: str | None = None
    """Default: beside a SQLite file, and with PostgreSQL $TMPDIR or /var/tmp."""
    max_mib: int | None = pydantic.Field(default=None, gt=0)
    """For each source. Default: what the disk has room for."""


class Serving(Settings):
    store: Annotated[SecretStr, AfterValidator(_store)] = SecretStr("sqlite:///guardband.db")
    """sqlite:///FILE, from this file's folder, or postgresql://... for a fleet."""
    cache: Cache = pydantic.Field(default_factory=Cache)
    listen: Annotated[str, AfterValidator(_listen)] = "127.0.0.1:9788"
    """HOST:PORT. Beyond loopback it needs `tokens`."""
    external_url: Annotated[str, AfterValidator(_web_address)] | None = None
    """Where people reach the daemon, for links in notices."""
    tokens: tuple[Token, ...] = ()
    tls: Tls | None = None
    lease: Duration = pydantic.Field(default=15.0, ge=1)
    """In a fleet: how long a replica may be silent before another takes over its sources."""
    retention: Retention = pydantic.Field(default_factory=Retention)
    limits: Limits = pydantic.Field(default_factory=Limits)

    @property
    def address(self) -> tuple[str, int]:
        return _address(self.listen)

    @property
    def shared_store(self) -> bool:
        return self.store.get_secret_value().startswith("postgres")

    def local_url(self, port: int | None = None) -> str:
        """The URL at which this machine reaches the daemon."""
        host, listed = self.address
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http{'s' if self.tls else ''}://{f'[{host}]' if ':' in host else host}:{port or listed}"
