"""Reads a few rows from each of many sealed segments, and prints how many MiB the process grew by."""

import os

import numpy as np
import pyarrow as pa

from monitor.engine.join.log.append_log import AppendLog
from monitor.engine.join.log.segment import Storage
from monitor.engine.join.log.segment_list import SEGMENT_ROWS
from tests.support.usage import memory_mib

SEGMENTS = 40


def main():
    store, texts = {}, pa.array([f"{n:064d}" for n in range(SEGMENT_ROWS)])
    log = AppendLog(pa.schema({"key": pa.uint64(), "text": pa.string()}), "key")
    log.attach(Storage(store.get))
    keys = np.arange(SEGMENTS * SEGMENT_ROWS, dtype=np.uint64) << np.uint64(24)
    for some in keys.reshape(SEGMENTS, -1):
        log.add(pa.table({"key": some, "text": texts}))
        store |= log.dump()
    pa.default_memory_pool().release_unused()
    before = memory_mib(os.getpid(), "RssAnon")
    assert len(log.newest(keys[:: SEGMENT_ROWS // 128])) == 128 * SEGMENTS
    print(memory_mib(os.getpid(), "RssAnon") - before)


if __name__ == "__main__":
    main()
