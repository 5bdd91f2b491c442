"""Posts to any HTTP endpoint, signed as Standard Webhooks prescribes, with a body that users can shape."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, SecretStr

from alerting.http_request import request, revealed
from alerting.notice import Notice, digest
from alerting.receiver import Attempt, Failure, Header, Notifier, Retrainer, Url
from alerting.template import checked, fill
from rules.spec.settings_base import Settings, unresolved


def _signing_key(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value()
    form = re.fullmatch(r"(?:whsec_)?([A-Za-z0-9+/]{32,})={0,2}", text)
    if not unresolved(text) and (not form or len(form[1]) % 4 == 1):
        raise ValueError(
            "a signing secret is `whsec_` and at least 24 random bytes in base64; "
            "make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return secret


class Login(Settings):
    """Trades a name and a password for the bearer token of each request, as Airflow 3 requires."""

    url: Url
    username: str
    password: SecretStr


class Webhook(Notifier, Retrainer):
    jobs = frozenset({"notify", "retrain", "enforce"})

    url: Url
    secret: Annotated[Header, AfterValidator(_signing_key)] | None = None
    """Signs every request."""
    headers: dict[str, Header] = {}
    login: Login | None = None
    body: Annotated[dict[str, Any] | list[Any], AfterValidator(checked)] | None = None
    """The JSON to send, with placeholders such as `{{ key }}`. Default: the whole notice."""
    already_done: tuple[int, ...] | None = None
    """The statuses by which it says that it has this request already. Default: 409, but not for a switch."""

    @property
    def target(self) -> str:
        return digest(self.url.get_secret_value(), repr(self.body))

    def send(self, attempt: Attempt) -> None:
        notice, moment = attempt.notice, datetime.fromtimestamp(int(attempt.now), UTC)
        body = orjson.dumps(notice.as_json() if self.body is None else fill(self.body, notice.as_json()))
        headers = revealed(self.headers) | {
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(attempt.now)),
            "idempotency-key": notice.id,
        }
        if self.secret:
            import standardwebhooks

            signer = standardwebhooks.Webhook(self.secret.get_secret_value())
            headers["webhook-signature"] = signer.sign(notice.id, moment, body.decode())
        if self.login:
            headers["authorization"] = f"Bearer {self._log_in(self.login)}"
        request(self.url, body=body, headers=headers, also=self._done(notice), timeout=self.timeout)

    def _done(self, notice: Notice) -> tuple[int, ...]:
        """Return the statuses that mean "already done".

        For a switch, 409 is not one by default, since it may mean that the write was refused.
        """
        if self.already_done is not None:
            return self.already_done
        return () if notice.subject == "switch" else (409,)

    def _log_in(self, login: Login) -> str:
        credentials = {"username": login.username, "password": login.password.get_secret_value()}
        token = request(login.url, body=credentials, timeout=self.timeout).json().get("access_token")
        if not isinstance(token, str):
            raise Failure("the reply to the login has no `access_token`", final=True)
        return token
