import httpx
import pytest
from pydantic import SecretStr

from alerting.http_request import request
from alerting.receiver import Failure


def test_an_error_without_a_message_is_named_by_its_type(monkeypatch):
    def fail(*_, **__):
        raise httpx.ReadError("")

    monkeypatch.setattr(httpx.Client, "send", fail)
    with pytest.raises(Failure, match="no answer: ReadError"):
        request(SecretStr("http://127.0.0.1:1"), body={}, timeout=1)
