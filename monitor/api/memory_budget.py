"""Limits the memory that requests' bodies take, from their first byte until their reply."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request

from connectors.decode.http_body import MAX_BODY
from connectors.decode.input_file import GZIP
from connectors.source import Batch
from monitor.api.dependencies import RETRY

# Small bodies never wait behind large ones. More threads would only compete for the GIL, and hold more
# parsed bodies in memory.
_SMALL_READER = ThreadPoolExecutor(1, "read small body")
_LARGE_READER = ThreadPoolExecutor(1, "read large body")
_LARGE_BYTES = 2**20


@dataclass
class MemoryBudget:
    """The bytes that a class of requests may hold together. `refusal` is the message of the 429."""

    limit: Callable[[], int]
    refusal: str
    held: int = 0


@dataclass(slots=True)
class Reservation:
    """One request's share of a budget, in bytes."""

    budget: MemoryBudget
    size: int = 0

    def reserve(self, size: int) -> None:
        """Grow to this size, or refuse the request with a 429."""
        self.check(size)
        self.force(size)

    def check(self, size: int) -> None:
        """Raise a 429 if this size does not fit. A request that is alone always fits."""
        others = self.budget.held - self.size
        if others and others + size > self.budget.limit():
            raise HTTPException(429, self.budget.refusal, RETRY)

    def force(self, size: int) -> None:
        """Grow to this size, even beyond the limit."""
        if size > self.size:
            self.budget.held += size - self.size
            self.size = size

    def release(self) -> None:
        self.budget.held -= self.size


async def read_batches(request: Request, parse: Callable[[bytes], list[Batch]]) -> list[Batch]:
    """Parse a post's body on a worker thread, and charge the parsed size to the request's reservation.

    The parsed batches can be a thousand times as large as the body.
    """
    reservation: Reservation = request.state.reservation
    body = await request.body()
    if body.startswith(GZIP):  # A gzip stream ends with the size of its content.
        reservation.reserve(min(int.from_bytes(body[-4:], "little"), MAX_BODY))

    def parse_within_budget() -> list[Batch]:
        reservation.check(reservation.size)
        return parse(body)

    reader = _LARGE_READER if reservation.size > _LARGE_BYTES else _SMALL_READER
    batches = await asyncio.get_running_loop().run_in_executor(reader, parse_within_budget)
    # A parsed post is kept even past the limit. Otherwise, large posts could all refuse each other for ever.
    reservation.force(sum(batch.frame.nbytes for batch in batches))
    return batches
