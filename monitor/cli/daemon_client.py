"""Finds a running daemon and its token, sends it requests, and advises when one fails."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import guardband
from guardband.connection import CERT, KEY, Connection, full_url
from monitor.cli.options import DEFAULT_FILE
from rules.core.errors import InputError

if TYPE_CHECKING:
    from monitor.config.server_settings import Scope, Serving

DaemonUrl = Annotated[
    str | None,
    typer.Option(envvar="GUARDBAND_URL", help="The daemon's URL. Default: the file's `listen`."),
]
ApiToken = Annotated[
    str | None,
    typer.Option(
        envvar="GUARDBAND_TOKEN", help="An API token. Default: one from the file, or the generated one."
    ),
]


class DaemonUnreachable(InputError):
    """The daemon gave no answer, or answered with 429 or a server error. A retry may succeed."""


class DaemonClient:
    """An HTTP client for a running daemon. Every failure raises `InputError`.

    A token that is found in the configuration file is sent only to the address in that file.
    """

    def __init__(self, file: Path, url: str | None, token: str | None, scope: "Scope" = "read") -> None:
        from rules.spec.settings_base import unresolved

        local, pinned = url is None, None
        if url is None:
            serving = _serving(file)
            if unresolved(serving.listen):
                raise InputError(f"`listen` is {serving.listen} in {file}; set the variable, or pass --url")
            url = serving.local_url()
            known = (entry.token.get_secret_value() for entry in serving.tokens if entry.allows(scope))
            token = token or next((text for text in known if not unresolved(text)), None)
            if serving.tls:
                pinned = file.parent / serving.tls.cert_file
            if serving.tls and serving.tls.client_ca_file and not os.environ.get(CERT):
                raise InputError(f"the daemon demands a client certificate; set {CERT} and {KEY}")
        url = full_url(url)
        self._token_error = ""
        if scope == "admin" and not token:
            try:
                token = _generated_token(file, url)
            except OSError as error:
                self._token_error = f" ({error.filename}: {error.strerror})"
        try:
            self._connection = Connection(url, token, certificate=pinned, direct=local)
        except guardband.Error as error:
            raise InputError(str(error)) from None

    def get(self, path: str, params: Any = None) -> Any:
        return self.request("GET", path, params=params)

    def post(self, path: str, json: Any) -> Any:
        return self.request("POST", path, json=json)

    def request(self, method: str, path: str, **options: Any) -> Any:
        """The JSON of a 2xx reply. The options are those of httpx."""
        try:
            return self._connection.request(method, path, **options)
        except guardband.Unreachable as error:
            hint = "; start `guardband run`, or say where it is with --url"
            if self._connection.url.startswith("https:"):
                hint += f". For TLS, set SSL_CERT_FILE to a private CA, and {CERT} to your certificate"
            raise DaemonUnreachable(f"{error}{'' if error.status else hint}") from None
        except guardband.Refused as error:
            hint = f"{self._token_error}; pass --token, or set GUARDBAND_TOKEN"
            raise InputError(f"{error}{hint if error.status in (401, 403) else ''}") from None


def _generated_token(file: Path, url: str) -> str | None:
    """The token that the file's daemon generated, if `url` is that daemon's address."""
    from monitor.config.generated_admin_token import read_token, token_path
    from rules.spec.settings_base import unresolved

    with suppress(InputError):
        serving = _serving(file)
        if not serving.tokens and not unresolved(serving.listen):
            given, own = (one.replace("//localhost:", "//127.0.0.1:") for one in (url, serving.local_url()))
            if given == own:
                return read_token(token_path(serving, file))
    return None


def _serving(file: Path) -> "Serving":
    """Read only the settings needed to reach the daemon, so that other mistakes lock no operator out."""
    from monitor.config.reading.secret_references import Secrets
    from monitor.config.reading.validation_messages import validate, validate_or_raise
    from monitor.config.reading.yaml_document import Document
    from monitor.config.server_settings import Serving

    if file == DEFAULT_FILE and not file.exists():
        return Serving()
    document = Document(file, Secrets(required=False).fill)
    data = document.data if isinstance(document.data, dict) else {}
    needed = {key: data[key] for key in ("listen", "tls", "tokens") if data.get(key)}
    serving = validate_or_raise(Serving, needed, document)
    # The store only says where the generated token is, so a mistake in it stops no command.
    stored, _ = validate(Serving, {"store": data.get("store")})
    return serving.model_copy(update={"store": stored.store}) if stored else serving
