"""Bounds the memory of requests' bodies, from their first byte until their reply."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request

from connectors.decode.formats import GZIP
from connectors.decode.http_body import MAX_BODY
from connectors.source import Batch
from monitor.api.dependencies import RETRY

# More would only fight the event loop for the interpreter, and hold more parsed bodies in memory.
_READERS = ThreadPoolExecutor(2, "read body")


@dataclass
class MemoryBudget:
    limit: Callable[[], int]
    refusal: str
    held: int = 0


@dataclass(slots=True)
class Claim:
    """One request's bytes in a room."""

    room: MemoryBudget
    size: int = 0

    def ask(self, size: int) -> None:
        """Grow to this size, or refuse the request."""
        self.check(size)
        self.take(size)

    def check(self, size: int) -> None:
        """A request that is alone always fits."""
        others = self.room.held - self.size
        if others and others + size > self.room.limit():
            raise HTTPException(429, self.room.refusal, RETRY)

    def take(self, size: int) -> None:
        if size > self.size:
            self.room.held += size - self.size
            self.size = size

    def release(self) -> None:
        self.room.held -= self.size


async def read_batches(request: Request, parse: Callable[[bytes], list[Batch]]) -> list[Batch]:
    """Parse a post in its turn. What it grows to may be a thousand times its body, and is what counts."""
    claim: Claim = request.state.claim
    body = await request.body()
    if body.startswith(GZIP):  # which ends with the size of its content
        claim.ask(min(int.from_bytes(body[-4:], "little"), MAX_BODY))

    def in_turn() -> list[Batch]:
        claim.check(claim.size)
        return parse(body)

    batches = await asyncio.get_running_loop().run_in_executor(_READERS, in_turn)
    # Work that is done is kept, even past the limit: refusing it could leave no post to get through.
    claim.take(sum(batch.frame.nbytes for batch in batches))
    return batches
