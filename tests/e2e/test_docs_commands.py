"""Every command that the manual shows is run, and must exit 0 and print what the page says it does.

Each place with commands has a scene in `scenes/`.
"""

import pytest

from tests.e2e.manual import PLACES, commands
from tests.e2e.reader import Reader
from tests.e2e.scenes import SCENES, daemon, deployment, examples, first_steps, offline  # noqa: F401
from tests.e2e.scenes.deployment import SIDECAR

# How each command that is not run begins, and why it is not.
NOT_RUN = {
    ("make demo", "make test"): "they install packages; the demo is run by itself, and this is `make test`",
    ("python3 -m venv", "pip install", "/usr/local/guardband/bin/pip"): "they install; see test_installed.py",
    ("install -", "systemctl"): "they change the machine, as root; see tests/deploy/test_systemd.py",
    ("docker",): "there is no container engine; see tests/deploy",
    (".venv/bin/python",): "they download language models, and tune one for minutes",
    ("OTEL_EXPORTER",): "it starts the user's own program",
}


def runnable(place):
    return [one for one in commands(place) if not any(map(one.text.startswith, NOT_RUN))]


@pytest.mark.parametrize("place", [place for place in PLACES if runnable(place) and place != SIDECAR])
def test_the_commands_work_as_written(place, tmp_path):
    assert place in SCENES, f"{place} shows commands, so it needs a scene"
    with Reader(tmp_path, runnable(place)) as reader:
        SCENES[place](reader, place)
        reader.finish()


def test_no_scene_or_excuse_outlives_its_commands():
    texts = [one.text for place in PLACES for one in commands(place)]
    assert [start for some in NOT_RUN for start in some if not any(t.startswith(start) for t in texts)] == []
    assert [place for place in SCENES if not runnable(place)] == []
