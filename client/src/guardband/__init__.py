"""guardband from Python: `Client` for a running daemon, and `replay` for history.

    client = guardband.Client("http://127.0.0.1:9788", source="chat")
    if client.allowed("serving", model="v2"):
        client.log(request_id="r1", model="v2", harmful=False)

`guardband.testing` has a fake client, and `guardband.huggingface` a callback for `Trainer`.
"""

from guardband.client import Client
from guardband.errors import Error, Refused, Unreachable
from guardband.replaying import Replay, replay
from guardband.sender import Counts

__all__ = ["Client", "Counts", "Error", "Refused", "Replay", "Unreachable", "replay"]
