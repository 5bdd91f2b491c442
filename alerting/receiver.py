"""The interface of a channel: its settings, a delivery attempt, and its failure."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr

from alerting.notice import SEVERITIES, Notice, Severity
from rules.core.quantities import DAY, HOUR, MINUTE, Duration
from rules.core.redaction import redact, secrets_in, with_parts
from rules.core.safe_text import one_line
from rules.spec.settings_base import Settings, unresolved

Job = Literal["notify", "retrain", "enforce"]


def _refuse_placeholders(text: str) -> None:
    if re.search(r"\{\{ *[a-z]+(\.\w+)? *\}\}", text):
        raise ValueError("a placeholder is not filled in here; a webhook's `body` can have one")


def _url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value()
    _refuse_placeholders(text)
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not unresolved(text) and (not valid or re.search(r"\s", text)):
        raise ValueError(
            "this is not a URL; write one that starts with http:// or https:// and has no spaces"
        )
    return url


def _header(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()
    _refuse_placeholders(text)
    if not unresolved(text) and not re.fullmatch(r"[ -~]+", text):
        raise ValueError("this goes into an HTTP header, so it must be one line of ASCII, and not empty")
    return SecretStr(text)


Url = Annotated[SecretStr, AfterValidator(_url)]
Header = Annotated[SecretStr, AfterValidator(_header)]


class Failure(Exception):
    """A notice was not delivered. Unless it is `final`, another attempt may succeed."""

    def __init__(self, message: str, *, final: bool = False, wait: float | None = None) -> None:
        super().__init__(message)
        self.final, self.wait = final, wait


@dataclass(frozen=True)
class Attempt:
    """One attempt to deliver one notice."""

    notice: Notice
    now: float
    folder: Path = Path()
    """Where relative paths start."""
    memo: dict[str, Any] = field(default_factory=dict)
    """What the channel last asked to remember for this notice's `key`."""
    remember: Callable[[dict[str, Any]], None] = lambda memo: None
    """Replaces the memo, durably, before it returns."""
    by_has_changed: bool = False
    """Whether the switch's `by` was edited after this kill.

    If so, the receiver's current settings may cover more traffic than the kill stopped.
    """


class Receiver(Settings):
    """A channel formats a notice, sends it and reads the reply. The outbox orders, retries and records."""

    jobs: ClassVar[frozenset[Job]]
    # For an enforcer that can see whether a kill still holds: the seconds between checks.
    check_kill_every: ClassVar[float | None] = None

    type: str
    timeout: Duration = 15.0
    """How long one request may take."""
    give_up_after: Duration = DAY
    """How long a notice is retried. An enforcer's kill or release is never given up."""

    @property
    def target(self) -> str:
        """A digest of what the receiver acts on. If an edit changes it, the active kills are sent again."""
        return ""

    @abstractmethod
    def send(self, attempt: Attempt) -> None:
        """Deliver a notice, or raise `Failure`. Doing so twice must be as harmless as the service allows."""

    def again_in(self, notice: Notice, age: float) -> float | None:
        """Return the seconds until a delivered notice is sent again, or None to send it only once."""
        return self.check_kill_every if notice.event == "engaged" else None

    def probe(self, folder: Path) -> str:
        """Check as much of retraining or enforcing as can be checked without doing it."""
        return "not called, because that would start its job"


class Notifier(Receiver):
    """A channel that notifies people."""

    jobs = frozenset({"notify"})
    # Whether a notice opens an alert that a later one must close. Such a channel gets no one-off notices.
    alerts: ClassVar[bool] = False
    # Whether the service routes alerts by labels and severity. If so, constraints that differ in those cannot
    # share an alert.
    routes_by_labels: ClassVar[bool] = False

    update_every: Duration = 5 * MINUTE
    """The least time between two notices that an incident has grown worse or wider."""
    remind_every: Duration | None = None
    """How often to say that an incident is still open."""
    min_severity: Severity = "info"
    """Less severe notices are not sent, except to close something that this receiver was notified of."""

    def wants(self, severity: Severity) -> bool:
        return SEVERITIES.index(severity) >= SEVERITIES.index(self.min_severity)


class Retrainer(Receiver):
    """A channel that can start a retraining job."""

    jobs = frozenset({"retrain"})

    cooldown: Duration = 6 * HOUR
    """The least time between two requests. Incidents that are still open when it ends share the next."""


def explain(error: Exception, settings: Settings) -> str:
    """What went wrong, without the secrets of these settings, which a reply may echo."""
    message = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
    return one_line(redact(message, with_parts(secrets_in(settings))), 400)
