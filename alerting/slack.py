"""Posts to Slack, by incoming webhook, or by bot token with one thread for each incident."""

import html
from typing import Any, Self
from urllib.parse import quote

from pydantic import SecretStr, model_validator

from alerting.http_request import request
from alerting.notice import Notice
from alerting.receiver import Attempt, Failure, Header, Notifier, Url
from rules.core.quantities import HOUR, Duration
from rules.core.safe_text import cut

# Slack answers these with a 200: it is throttling, has failed, or is moving the workspace.
_RETRYABLE = {"rate_limited", "ratelimited", "service_unavailable", "internal_error", "fatal_error"}
_RETRYABLE |= {"request_timeout", "team_added_to_org", "org_login_required"}
_EMOJI = {"critical": ":rotating_light:", "error": ":warning:", "warning": ":warning:", "info": ":mag:"}


class Slack(Notifier):
    webhook_url: Url | None = None
    """An incoming webhook. It cannot make threads."""
    token: Header | None = None
    """A bot token with the scope `chat:write`."""
    channel: str | None = None
    """Where the bot posts."""
    url: Url = SecretStr("https://slack.com/api/chat.postMessage")
    """The method that the bot calls."""
    remind_every: Duration | None = 4 * HOUR
    """How often to say that an incident is still open; null for never."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.webhook_url is None) == (self.token is None) or (self.token is None) != (not self.channel):
            raise ValueError("give either `webhook_url`, or `token` and `channel`")
        return self

    def send(self, attempt: Attempt) -> None:
        message = _message(attempt.notice)
        if self.token is None:
            assert self.webhook_url is not None
            request(self.webhook_url, body=message, timeout=self.timeout)
            return
        message["channel"] = self.channel
        if threaded := attempt.memo.get("channel") == self.channel:
            message |= {"thread_ts": attempt.memo["ts"], "reply_broadcast": True}
        headers = {
            "authorization": f"Bearer {self.token.get_secret_value()}",
            "content-type": "application/json; charset=utf-8",
        }
        reply = request(self.url, body=message, headers=headers, timeout=self.timeout).json()
        if not reply.get("ok"):
            raise Failure(f"Slack said {reply.get('error')}", final=reply.get("error") not in _RETRYABLE)
        if not threaded:
            attempt.remember({"channel": self.channel, "ts": reply["ts"]})


def _message(notice: Notice) -> dict[str, Any]:
    """Users' text goes into `plain_text` blocks, where neither mentions nor formatting exist."""
    sign = ":white_check_mark:" if notice.event in ("closed", "released") else _EMOJI[notice.severity]
    heading = f"{sign} *{notice.name}*: {notice.event}"
    blocks = [_markdown(heading), *map(_plain, (notice.title, *notice.text.splitlines()))]
    links = [
        f"<{_escaped(quote(url, safe=':/?#[]@!$&()*+,;=%'), 1400)}|{label}>"
        for label, url in notice.links.items()
    ]
    if links:
        blocks.append(_markdown(" · ".join(links)))
    return {"text": _escaped(notice.title, 1000), "mrkdwn": False, "blocks": blocks, "unfurl_links": False}


def _plain(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "plain_text", "text": _escaped(text, 1000), "emoji": False}}


def _markdown(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def _escaped(text: str, most: int) -> str:
    """Escape the text and truncate it to `most` bytes, but not in the middle of an entity."""
    short = cut(html.escape(text, quote=False), most)
    before, mark, after = short.rpartition("&")
    return before + "…" if mark and ";" not in after else short
