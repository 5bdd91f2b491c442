"""The `http` source, whose events are posted to `/v1/sources/{source}/events`."""

from typing import Literal

from connectors.source import Source


class Http(Source):
    type: Literal["http"]
