"""The YAML file: what is accepted, and how mistakes are told."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config import ConfigError, load
from monitor.config.reading.yaml_document import Document

SOUND = """\
sources:
  chat:
    type: http
    fields: {toxicity: bool, region: text, ms: number}
constraints:
  - name: harm
    source: chat
    mean: toxicity
    at_most: 2%
"""


@pytest.fixture
def loaded(tmp_path):
    def read(text, secrets=False):
        (tmp_path / "g.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "g.yaml", secrets=secrets)

    return read


@pytest.fixture
def errors(loaded, tmp_path):
    def lines(text, **options):
        with pytest.raises(ConfigError) as caught:
            loaded(text, **options)
        return str(caught.value).replace(f"{tmp_path}/", "").split("\n")

    return lines


def test_defaults(loaded):
    config = loaded(SOUND)
    (rule,) = config.constraints
    assert (config.evaluate_every, config.listen, rule.limit) == (15, "127.0.0.1:9788", (None, 0.02))
    assert (rule.false_alarm, rule.reach(config.sources["chat"])) == ((0.01, 30 * 86400), 7 * 86400)


def test_every_mistake_is_told_at_once_with_its_line_and_the_nearest_name(errors):
    text = SOUND.replace("mean: toxicity", "mean: toxicty").replace("type: http", "type: http\n    tim: ts")
    text += (
        "    windw: 1d\n    by: [regoin]\n    notify: [oncal]\n  - {name: b, source: chatt, mean: toxicity}\n"
    )
    found = errors(
        text + "receivers:\n  oncall: {type: slack, webhook_url: 'http://127.0.0.1:1/'}\nlisen: x\n"
    )
    expected = {4: "'time'", 9: "'toxicity'", 11: "'window'", 12: "'region'", 13: "'oncall'", 17: "'listen'"}
    for line, name in expected.items():
        assert [
            error
            for error in found
            if error.startswith(f"g.yaml:{line}:") and f"did you mean {name}" in error
        ]
    assert len([error for error in found if error.startswith("g.yaml:14:")]) == 2
    assert len(found) == 8


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("at_most: 2%", "at_most: 2%\n    at_most: 3%", "on lines 9 and 10"),
        ("at_most: 2%", "at_most: 2", "did you mean 2%"),
        ("at_most: 2%", "at_most: 1%\n    at_least: 2%", "nothing can satisfy both"),
        ("at_most: 2%", "equals: 2%", "go together"),
        ("at_most: 2%", "at_most: >= 0.5", "not valid YAML"),
        ("at_most: 2%", "at_most: 2%\n    window: 7", "not a duration"),
        ("at_most: 2%", "at_most: 2%\n    min_span: 6d", "three quarters"),
        ("at_most: 2%", "at_most: 2%\n    total: ms", "one kind"),
        ("at_most: 2%", "at_most: 2%\n    proxy: harn", "did you mean 'harm'"),
        ("at_most: 2%", "at_most: 2%\n    where: !toxicity", "quote it"),
        ("mean: toxicity", "maen: toxicity", "did you mean 'mean'"),
        ("mean: toxicity", "mean: ms", "needs `range"),
        ("mean: toxicity", "mean: {count: ms}", "`total` is required"),
        ("region: text", "region: txt", "did you mean 'text'"),
        ("region: text", "the region: text", "from: the region"),
        ("type: http", "type: htpp", "did you mean 'http'"),
        ("type: http", "type: http\n    id: i\n    truth: {fields: {h: bool}}", "`sampling` is required"),
        ("type: http", "type: http\n    truth: {fields: {h: bool}, sampling: random}", "needs `id`"),
        (
            "type: http",
            "type: http\n    id: i\n    truth: {fields: {h: bool}, sampling: random, from: {type: file}}",
            "`path`",
        ),
        ("sources:", "source:", "did you mean 'sources'"),
        ("  chat:", "  - name: chat", "not a list"),
        ("type: http", "type:", "`type` is required"),
        ("type: http", "type:\u00a0http", "Line 3 has a no-break space"),
        ("fields:", "feilds:", "did you mean 'fields'"),
        ("name: harm", "nme: harm", "did you mean 'name'"),
        ("at_most: 2%", "at_most:2%", "a space after the colon"),
        ("at_most: 2%", "at_most: 2%\n    max_slices: many", "a whole number"),
        ("at_most: 2%", "at_most: 2%\n    where: region == eu", "text needs quotes"),
        ("at_most: 2%", 'at_most: 2%\n    where: "ms\\n+ 1"', "`ms + 1` gives number"),
        ("at_most: 2%", "at_most: 2%\n    traffic: 1e-99/y", "a rate must lie"),
        ("2%", "2%\n    notify: a\nrecievers: {a: {type: pagerduty}}", "did you mean 'receivers'"),
        ("2%", "2%\n    hrad: true\n    kill: a\nswitches: {a: {mode: dry_run}}", "did you mean 'hard'"),
        ("2%", "2%\ntokens: [{token: a, scopes: [write]}]", "choose from admin"),
        ("2%", "2%\ntokens: [{token: '${MY-TOKEN}', scopes: [read]}]", "write a secret as ${VAR}"),
        ("mean: toxicity", "quantile: ms", "the keys are of, q"),
        (
            "type: http",
            "type: http\n    id: i\n    truth: {fields: {h: bool}}\n    sampling: random",
            "belongs under `truth`",
        ),
        ("\n    type: http", "\n\ttype: http", "Indent with spaces"),
    ],
)
def test_one_mistake_gives_one_message(errors, old, new, cause):
    (error,) = errors(SOUND.replace(old, new))
    assert cause in error


def test_a_mistake_deep_in_one_block_hides_none_in_another(errors):
    found = errors(SOUND + "    notify: nobody\ntokens: [{token: a}]\n")
    assert ["unknown receiver" in found[0], "`scopes` is required" in found[1]] == [True, True]


@pytest.mark.parametrize(
    "text", ["", "- a", "sources:\nconstraints:\n", "a: 1\n---\nb: 2", "? [a]\n: 1", b"a: \xe9"]
)
def test_a_file_that_is_no_rules_is_refused(errors, text):
    assert errors(text)[0].startswith("g.yaml:")


def test_values_that_yaml_would_misread_keep_their_meaning(loaded):
    text = SOUND.replace("2%", "1e-3").replace(
        "mean: toxicity", "gap: {of: toxicity, across: region, groups: [no, 1.10, 010, 1:30, 2026-01-01]}"
    )
    (rule,) = loaded(text).constraints
    assert (rule.at_most, [name for (name,) in rule.gap.groups]) == (
        0.001,
        ["no", "1.10", "010", "1:30", "2026-01-01"],
    )


@pytest.mark.parametrize(
    "encode", [lambda text: text.encode("utf-8-sig"), lambda text: f"---\n{text}...\n".replace("\n", "\r\n")]
)
def test_a_file_as_windows_saves_it_means_the_same(loaded, encode):
    assert loaded(encode(SOUND)).constraints == loaded(SOUND).constraints


def test_anchors_and_merges_work(loaded):
    config = loaded("x-soft: &soft {weight: 3, at_most: 9%}\n" + SOUND + "    <<: *soft\n")
    assert (config.constraints[0].weight, config.constraints[0].at_most) == (3, 0.02)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(35)),
            "aliases expanded",
        ),
        ("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)), "nest at most"),
        ("a: &a [*a]", "must refer to an anchor"),
        ("[" * 100_000, "nest"),
        ("#" * (5 << 20), "at most 4 MiB"),
    ],
    ids=["doubling", "chain", "cycle", "deep", "large"],
)
def test_a_file_past_a_limit_is_refused(errors, text, cause):
    assert cause in errors(text)[0]


RECEIVERS = """receivers:
  a: {type: slack, webhook_url: '${HOOK}'}
  b: {type: pagerduty, routing_key: '${file:key}'}
"""


def test_secrets_come_from_variables_and_files_and_are_not_shown(loaded, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", "http://127.0.0.1:1/s3cret")
    (tmp_path / "key").write_text("k" * 32 + "\n")
    config = loaded(SOUND + RECEIVERS, secrets=True)
    assert config.receivers["b"].routing_key.get_secret_value() == "k" * 32
    assert "s3cret" not in repr(config)


def test_missing_secrets_stop_only_the_commands_that_send(loaded, errors, monkeypatch):
    monkeypatch.delenv("HOOK", raising=False)
    assert len(loaded(SOUND + RECEIVERS).receivers) == 2
    variable, file = errors(SOUND + RECEIVERS, secrets=True)
    assert ("g.yaml:11" in variable, "HOOK is not set" in variable, "cannot read key" in file) == (True,) * 3


def test_a_secret_in_the_wrong_place_is_not_echoed(errors, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    (error,) = errors(SOUND.replace("2%", "'${KEY}'"))
    (through_an_alias,) = errors("x-key: &key ${KEY}\n" + SOUND.replace("2%", "*key"))
    assert "s3cret" not in error + through_an_alias


def test_only_editing_what_is_measured_changes_a_constraints_identity(loaded):
    def identity(text):
        config = loaded(text)
        return config.constraints[0].identity(config.sources["chat"])

    kept = [
        SOUND.replace("2%", "3%"),
        SOUND + "    hard: true\n    window: 2d",
        SOUND.replace("ms: number", "s: text"),
    ]
    changed = [SOUND + "    where: ms > 1", SOUND + "    by: region", SOUND.replace("mean: ", "mean: not ")]
    assert {identity(text) for text in kept} == {identity(SOUND)}
    assert len({identity(text) for text in [SOUND, *changed]}) == 4


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**9), 10**9)
    | st.text(st.characters(codec="ascii"), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", max_size=2), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(PLAIN)
def test_json_is_read_as_json(tmp_path_factory, value):
    (path := tmp_path_factory.getbasetemp() / "plain.yaml").write_text(json.dumps(value).replace("\x7f", " "))
    assert Document(path).data == json.loads(path.read_text())


@given(st.sampled_from(["http", "bool", "harm", "chat\n", "toxicity\n", "2%", "sources", "at_most"]), PLAIN)
def test_any_value_in_any_place_is_accepted_or_explained(tmp_path_factory, old, value):
    new = json.dumps(value) + "\n" * old.endswith("\n")
    (path := tmp_path_factory.getbasetemp() / "odd.yaml").write_text(SOUND.replace(old, new))
    try:
        assert load(path, secrets=False).constraints
    except ConfigError as error:
        assert str(error).startswith(f"{path}:")


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("at_most: 2%", "at_most: 2%\n    kill: stop\n    hard: maybe", "hard"),
        ("at_most: 2%", "equals: 2%\n    tolerance: wide", "tolerance"),
        ("at_most: 2%", "at_most: 2%\n    min_span: 6d\n    window: long", "window"),
        ("mean: toxicity", "mean: ms\n    range: wide", "range"),
        ("type: http", "type: http\n    on_repeat: replace\n    id: {}", "id"),
        ("toxicity: bool", "toxicity: boolean", "toxicity"),
    ],
)
def test_a_mistake_is_not_reported_again_by_the_checks_that_depend_on_its_key(errors, old, new, key):
    (only,) = errors(SOUND.replace(old, new) + "switches: {stop: {mode: dry_run}}\n")
    assert f".{key}" in only
