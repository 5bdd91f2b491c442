from tests.support.cli import guardband


def test_the_demo_names_the_pattern_and_shows_no_open_audit():
    story = " ".join(guardband("demo").stdout.split())
    assert "judge-is-honest [model=v2]: Proxy better, truth worse: compared with v1," in story
    assert "The proxy hides a violation: judged-harm holds" in story
    assert "Cause: topic=medical, template=concise is worse" in story
    assert "no usable answer" not in story
