"""The token that operator actions, such as engaging a switch, need when the file has no `tokens`.

Any local process can reach loopback, the watched model included. The daemon therefore generates a token and
keeps it in a file that only its own user can read, where that user's commands find it.
"""

import hmac
import logging
import os
import re
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from pydantic import SecretStr

from monitor.config.server_settings import Serving, Token

log = logging.getLogger(__name__)

_BYTES = 32


def token_path(serving: Serving, rules_file: Path) -> Path:
    """The path of the token's file: that of the SQLite store, or else of the rules file, plus `.token`."""
    rules_file = rules_file.absolute()
    sqlite = re.match(r"sqlite:///([^?]+)", serving.store.get_secret_value())
    return Path(f"{rules_file.parent / unquote(sqlite[1]) if sqlite else rules_file}.token")


def read_token(path: Path) -> str | None:
    """Read a generated token. None if the file holds something else; `OSError` if it cannot be read."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        text = (file.read(4 * _BYTES) or b"").strip()
    return text.decode() if re.fullmatch(rb"[0-9a-f]{%d}" % (2 * _BYTES), text) else None


class OwnerToken:
    """A daemon's generated token. It has none while the file has `tokens`, or if it cannot be written."""

    def __init__(self) -> None:
        self.entry: Token | None = None
        self.path: Path | None = None
        self.error: str | None = None
        """Why the token could not be written. While this is set, every operator action is refused."""
        self._nonce = secrets.token_bytes(16)

    def refresh(self, serving: Serving, rules_file: Path) -> None:
        """Load the token, or generate one if its file is missing or others could have read it."""
        if serving.tokens:
            self.entry = self.path = self.error = None
            return
        path = token_path(serving, rules_file)
        try:
            entry = Token(token=SecretStr(_private_token(path) or _generate(path)), scopes=("admin",))
        except OSError as error:
            self.entry = self.path = None
            self.error = (
                f"acts are refused, because the daemon cannot write its token to {path} "
                f"({error.strerror}); add `tokens` to the file, with one that has the scope `admin`"
            )
            log.error("acts are refused", extra={"cause": self.error})
            return
        if entry != self.entry:
            log.info("acts need the generated token", extra={"file": str(path)})
        self.entry, self.path, self.error = entry, path, None

    @property
    def link_code(self) -> str | None:
        """The secret of the sign-in link. It lasts until this process ends, and does not reveal the token."""
        if self.entry is None:
            return None
        return hmac.digest(self.entry.token.get_secret_value().encode(), self._nonce, "sha256")[:16].hex()


def _private_token(path: Path) -> str | None:
    """The stored token, if its file is a regular one that belongs to this user alone."""
    with suppress(OSError):
        found = path.lstat()
        if stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077:
            return read_token(path)
    return None


def _generate(path: Path) -> str:
    token = secrets.token_hex(_BYTES)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".token")  # with mode 0600
    try:
        with open(descriptor, "w") as file:
            file.write(f"{token}\n")
        try:
            os.link(draft, path)
        except OSError:
            # Another daemon that runs from the same folder may have been first.
            if theirs := _private_token(path):
                return theirs
            os.replace(draft, path)
        if _private_token(path) != token:
            path.unlink()
            raise OSError(0, "the file system does not keep a file private")
    finally:
        Path(draft).unlink(missing_ok=True)
    return token
