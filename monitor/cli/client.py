"""The HTTP client by which commands reach a running daemon."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.cli.options import DEFAULT_FILE
from rules.core.errors import InputError

if TYPE_CHECKING:
    import ssl

    from monitor.config.serving import Scope, Serving

CERT, KEY = "GUARDBAND_CLIENT_CERT", "GUARDBAND_CLIENT_KEY"

Url = Annotated[
    str | None,
    typer.Option(envvar="GUARDBAND_URL", help="The daemon's URL. Default: the file's `listen`."),
]
Token = Annotated[
    str | None,
    typer.Option(
        envvar="GUARDBAND_TOKEN", help="An API token. Default: one from the file, or the generated one."
    ),
]


class Unreachable(InputError):
    """The daemon gave no answer, or answered with 429 or a server error. A retry may succeed."""


class DaemonClient:
    """Tokens from the file are sent only to the address in that file. Every failure is an `InputError`."""

    def __init__(self, file: Path, url: str | None, token: str | None, scope: "Scope" = "read") -> None:
        import httpx

        from rules.spec.settings import unresolved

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
        url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._token_error = ""
        if scope == "admin" and not token:
            try:
                token = _generated_token(file, url)
            except OSError as error:
                self._token_error = f" ({error.filename}: {error.strerror})"
        if token and not (token.isascii() and token.strip().isprintable()):
            raise InputError("a token must be printable ASCII")
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        verify = False if url.startswith("http://") else _tls(pinned)
        try:
            self._http = httpx.Client(
                base_url=url, headers=headers, verify=verify, timeout=60, trust_env=not local
            )
        except httpx.InvalidURL as error:
            raise InputError(f"--url cannot be read: {error}") from None

    def get(self, path: str, params: Any = None) -> Any:
        return self.request("GET", path, params=params)

    def post(self, path: str, json: Any) -> Any:
        return self.request("POST", path, json=json)

    def request(self, method: str, path: str, **options: Any) -> Any:
        """The JSON of a 2xx reply. The options are those of httpx."""
        import httpx

        where = self._http.base_url.copy_with(userinfo=b"")
        try:
            reply = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            hint = "start `guardband run`, or say where it is with --url"
            if where.scheme == "https":
                hint += f". For TLS, set SSL_CERT_FILE to a private CA, and {CERT} to your certificate"
            raise Unreachable(
                f"no answer from {where} ({str(error) or type(error).__name__}); {hint}"
            ) from None
        try:
            body = reply.json() if reply.content else None
        except ValueError:
            failure = Unreachable if reply.is_server_error else InputError
            raise failure(
                f"{where} answered {reply.status_code}, but not in JSON, so it may not be guardband"
            ) from None
        if reply.is_success:
            return body
        detail = body.get("detail", body) if isinstance(body, dict) else body
        if reply.status_code in (401, 403):
            raise InputError(f"{where}: {detail}{self._token_error}; pass --token, or set GUARDBAND_TOKEN")
        if reply.status_code == 429 or reply.is_server_error:
            raise Unreachable(f"{where}: {detail}")
        raise InputError(str(detail))


def _generated_token(file: Path, url: str) -> str | None:
    """The token that the file's daemon generated, if `url` is that daemon's address."""
    from monitor.config.owner_token import read_token, token_path
    from rules.spec.settings import unresolved

    with suppress(InputError):
        serving = _serving(file)
        if not serving.tokens and not unresolved(serving.listen):
            given, own = (one.replace("//localhost:", "//127.0.0.1:") for one in (url, serving.local_url()))
            if given == own:
                return read_token(token_path(serving, file))
    return None


def _serving(file: Path) -> "Serving":
    """Read only the settings needed to reach the daemon, so that other mistakes lock no operator out."""
    from monitor.config.document import Document
    from monitor.config.errors import validate
    from monitor.config.secrets import Secrets
    from monitor.config.serving import Serving

    if file == DEFAULT_FILE and not file.exists():
        return Serving()
    document = Document(file, Secrets(required=False).fill)
    data = document.data if isinstance(document.data, dict) else {}
    serving, problems = validate(
        Serving, {key: data[key] for key in ("listen", "tls", "tokens") if data.get(key)}
    )
    for problem in problems:
        document.report(problem)
    if problems:
        document.raise_errors()
    assert serving is not None
    # The store only says where the generated token is, so a mistake in it stops no command.
    stored, _ = validate(Serving, {"store": data.get("store")})
    return serving.model_copy(update={"store": stored.store}) if stored else serving


def _tls(pinned: Path | None) -> "ssl.SSLContext":
    """`pinned` is the daemon's own certificate. Its names go unchecked: they seldom match `listen`."""
    import ssl

    import httpx

    try:
        context = ssl.create_default_context(cafile=pinned) if pinned else httpx.create_ssl_context()
    except OSError as error:
        raise InputError(
            f"cannot read the certificate {pinned or 'in SSL_CERT_FILE'}: {error.strerror}"
        ) from None
    if pinned:
        context.check_hostname = False
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate := os.environ.get(CERT):
        try:
            context.load_cert_chain(certificate, os.environ.get(KEY) or None)
        except OSError as error:
            raise InputError(
                f"cannot use {certificate} ({CERT}) with its key ({KEY}): {error.strerror}"
            ) from None
    return context
