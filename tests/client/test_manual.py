"""The Python in the manual runs as it is written. `test_trainer.py` runs the like of the trainer's."""

import pytest

from tests.e2e.manual import blocks
from tests.support.daemon import daemon

PAGE = "docs/start/python.md"


@pytest.mark.slow
def test_the_server_the_fake_and_the_notebook(tmp_path):
    *runnable, trainer = blocks(PAGE, "python")
    compile(trainer, PAGE, "exec")
    with daemon(tmp_path, blocks(PAGE, "yaml")[0], in_process=True) as d:
        for block in runnable:
            exec(block.replace("9788", str(d.port)), {})
        counts = d.judged()["sources"]["chat"]
    assert (counts["accepted"], counts["labels"]["joined"]) == (1, 1)
