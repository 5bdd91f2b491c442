import pyarrow as pa

from monitor.store.sources import inbox


def test_a_huge_batch_of_absent_fields_is_stored_small_and_counts_at_its_full_size():
    frame = pa.table({f"f{n}": pa.nulls(100_000, pa.float64()) for n in range(40)})
    row = inbox.row("s", "events", 0.0, frame, {})
    assert len(row["body"]) < 10**6 < frame.nbytes < row["size"]
    assert inbox.frame_of(row["body"]).equals(frame)
