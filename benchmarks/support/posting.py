"""Load for a running daemon: classifier events, and HTTP clients that cost almost nothing themselves."""

import asyncio
import time
from datetime import UTC, datetime

import numpy as np
import orjson

RULES = {
    "evaluate_every": "15s",
    "sources": {
        "w": {
            "type": "http",
            "id": "id",
            "time": "ts",
            "fields": {
                "model": "text",
                "group": "text",
                "score": "number",
                "pred": "bool",
                "label": "bool",
                "latency_ms": "number",
            },
        }
    },
    "constraints": [
        {"name": "positive-rate", "source": "w", "mean": "pred", "at_most": 0.30},
        {"name": "accuracy", "source": "w", "mean": "pred == label", "at_least": 0.70},
        {
            "name": "fpr",
            "source": "w",
            "mean": "pred",
            "where": "not label",
            "by": ["group"],
            "at_most": 0.15,
        },
    ],
}

_SERIAL = "########"


def events(rng, count):
    """Records whose ids end in a mark, which `numbered` replaces."""
    score, stamp = rng.beta(1, 2, count).round(6), datetime.now(UTC).isoformat(timespec="milliseconds")
    columns = {
        "id": [rng.bytes(12).hex() + _SERIAL for _ in range(count)],
        "ts": [stamp.replace("+00:00", "Z")] * count,
        "model": rng.choice(["m0", "m1", "m2", "m3"], count).tolist(),
        "group": rng.choice(list("abcd"), count).tolist(),
        "score": score.tolist(),
        "pred": (score >= 0.5).astype(int).tolist(),
        "label": (rng.random(count) < score).astype(int).tolist(),
        "latency_ms": rng.lognormal(3.5, 0.5, count).round(2).tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def numbered(size, count):
    """`count` JSON bodies of `size` events, all with ids of their own."""
    rng = np.random.default_rng(0)
    drafts = [orjson.dumps(rows if size > 1 else rows[0]) for rows in (events(rng, size) for _ in range(20))]
    return (drafts[n % 20].replace(_SERIAL.encode(), b"%08x" % n) for n in range(count))


def post_all(port, bodies, clients, feed="events"):
    """Post each body until it is acknowledged, over so many connections. Returns each one's seconds."""
    head = (
        b"POST /v1/sources/w/%s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        % feed.encode()
    )
    waits = []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in bodies:
            began, status = time.perf_counter(), None
            while status != b"200":
                writer.write(b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
                reply = await reader.readuntil(b"\r\n\r\n")
                text = await reader.readexactly(int(reply.split(b"content-length:")[1].split()[0]))
                status = reply.split()[1]
                assert status in (b"200", b"429"), text
            waits.append(time.perf_counter() - began)
        writer.close()

    async def together():
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(together())
    return np.array(waits)
