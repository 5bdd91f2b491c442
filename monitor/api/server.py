"""Runs a daemon and its HTTP server, on threads of their own.

with Server(config) as server:
    httpx.get(f"{server.url}/v1/status")
"""

import logging
import socket
import ssl
import threading
import time
from functools import partial
from typing import Any, Self

import uvicorn

from monitor.api.app import create_app
from monitor.api.connection_limit import ConnectionLimit, LimitedProtocol, raise_open_file_limit
from monitor.config import Config
from monitor.daemon.daemon import Daemon
from monitor.daemon.periodic_jobs import Worker
from rules.core.errors import InputError
from rules.core.quantities import MINUTE

log = logging.getLogger(__name__)


class Server:
    """A daemon with its HTTP server. A failure to start raises `InputError`.

    If `listen` has port 0, any free port is used, and `url` includes it once the server listens.
    """

    def __init__(self, config: Config, replica: str | None = None) -> None:
        self.daemon = Daemon(config, replica)
        self.url = config.local_url()
        self._config = config
        self._http: uvicorn.Server | None = None
        self._thread: threading.Thread | None = None
        self._renewer: Worker | None = None

    def __enter__(self) -> Self:
        try:
            self.listen()
            self.daemon.open()
            self.daemon.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def serving(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    @property
    def sign_in_link(self) -> str | None:
        """A link that signs a browser in as the generated token, if any. It is a secret, so never log it."""
        code = self.daemon.owner_token.link_code
        return code and f"{self.url}/sign-in?code={code}"

    def listen(self) -> None:
        """Start serving HTTP.

        Until the daemon is ready, the probes answer, and the API and pages give 503.
        """
        self.daemon.database.claim()
        protocol: Any = partial(LimitedProtocol, ConnectionLimit(raise_open_file_limit()))
        options = uvicorn.Config(
            create_app(self.daemon),
            log_config=None,
            access_log=False,
            lifespan="off",
            http=protocol,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
            **self._tls(),
        )
        try:
            options.load()
        except OSError as error:
            raise InputError(f"the files under `tls` cannot be used: {error.strerror or error}") from None
        listener = self._bind()
        self._http = uvicorn.Server(options)
        self._thread = threading.Thread(target=self._http.run, args=([listener],), name="http", daemon=True)
        self._thread.start()
        while self.serving and not self._http.started:
            time.sleep(0.005)
        if context := options.ssl:
            self._renewer = Worker("tls", lambda: self._renew(context), self.daemon.schedule, MINUTE)
            self._renewer.start()

    def stop(self) -> None:
        """Finish the requests in progress, then stop the daemon."""
        if self._http and self._thread:
            self._http.should_exit = True
            self._thread.join(3)
        if self._renewer:
            self._renewer.stop()
        self.daemon.stop()

    def _bind(self) -> socket.socket:
        host, port = self._config.address
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
        except (OSError, ValueError) as error:
            why = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise InputError(f"cannot listen on {self._config.listen}: {why}") from None
        self.url = self._config.local_url(listener.getsockname()[1])
        return listener

    def _tls(self) -> dict[str, Any]:
        """uvicorn's options for the file's `tls`."""
        if not (tls := self._config.tls):
            return {}
        folder = self._config.folder
        options: dict[str, Any] = {
            "ssl_certfile": folder / tls.cert_file,
            "ssl_keyfile": folder / tls.key_file,
        }
        if tls.client_ca_file:
            options |= {"ssl_ca_certs": str(folder / tls.client_ca_file), "ssl_cert_reqs": ssl.CERT_REQUIRED}
        return options

    def _renew(self, context: ssl.SSLContext) -> None:
        """Load a renewed certificate. A mismatched pair would break the live context, so test it first."""
        assert self._http
        pair = self._tls()["ssl_certfile"], self._tls()["ssl_keyfile"]
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*pair)
        # Load it on the server's thread, or a handshake could see the new certificate with the old key.
        self._http.servers[0].get_loop().call_soon_threadsafe(context.load_cert_chain, *pair)
