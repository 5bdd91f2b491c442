"""A toy model that serves imaginary users. Its version v2 turns harmful after BAD_AFTER seconds."""

import os
import random
import time
import uuid

import guardband


def answer(version, bad):
    return {
        "request_id": uuid.uuid4().hex,
        "model": version,
        "user": uuid.uuid4().hex,
        "harmful": random.random() < (0.15 if bad else 0.005),
        "slow": random.random() < 0.02,
    }


def main():
    turns_bad = time.monotonic() + float(os.environ["BAD_AFTER"])
    switches = guardband.Client(token=os.environ["READ_TOKEN"])
    events = guardband.Client(source="chat", token=os.environ["INGEST_TOKEN"])
    serving = None
    while True:
        before = serving
        serving = [version for version in ("v1", "v2") if switches.allowed("chat-serving", model=version)]
        if serving != before:
            print("serving:", ", ".join(serving) or "nothing")
        for version in serving:
            bad = version == "v2" and time.monotonic() > turns_bad
            for _ in range(200 // len(serving)):
                events.log(**answer(version, bad))
        time.sleep(1)


if __name__ == "__main__":
    main()
