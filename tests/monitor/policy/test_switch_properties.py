"""Random events, edits, acts, enforcer failures and crashes against the real engine, policy and store.

After each step, six statements must be true:

1. Only a clean proof kills by itself.
2. Engaged means enforced, or it says otherwise.
3. No edit, spelling or housekeeping lets a proved-bad version serve, or stops a healthy one.
4. An act applies to what the person saw.
5. The watched model cannot release its own switch.
6. No kill by guardband leaves fewer live versions than `keep_serving`, and it holds back no other.

The machine knows the truth about the traffic that it made up, and sees the daemon only through HTTP. Its
choices depend on the seed alone. Hypothesis is not used, since it also draws constants from the source code.
"""

import itertools
import logging
import os
import random
import re
import shutil
import stat
from dataclasses import dataclass, replace

import pytest

from monitor.daemon.operations.preconditions import Precondition
from rules.core.quantities import DAY, MINUTE
from tests.support import acting
from tests.support.forms import Form, open_form, text
from tests.support.servers.receivers import LOST, Webhook, serving
from tests.support.stepped import stepped

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("GUARDBAND_SWITCH_SEED", 0))
RUNS = int(os.environ.get("GUARDBAND_SWITCH_RUNS", 12))
STEPS = 12
TICK = 10
REGIONS = ("eu", "us")
HEALTHY = "v0"
MODELS = ("v1", "v1", "v2")
FAILURES = (None, None, None, 404, 500, 409, LOST)
PEOPLE = ("ada", "bob")
SPELLINGS = ("{}", " {}", "{}\n")
CRASHES = (None, None, None, 0, 1, 2, 3)
"""After how many commits of a step the process dies."""


@dataclass(frozen=True)
class Traffic:
    bad: int
    good: int = 0
    unscored: int = 0
    """Good replies that the judge gave no score."""
    users: bool = True

    def proves(self, limit):
        """Whether it shows a violation without resting on missing units or missing values."""
        return self.users and self.bad / (self.bad + self.good + self.unscored) > limit


HARMFUL = Traffic(bad=80)
TRAFFIC = [
    HARMFUL,
    Traffic(0, good=200),
    Traffic(9, good=600),
    Traffic(30, users=False),
    Traffic(9, unscored=600),
]


@dataclass(frozen=True)
class Rules:
    mode: str = "automatic"
    limit: float = 0.02
    switch: str = "serving"
    by: tuple[str, ...] = ("model",)
    path: str = "a"
    """Of the enforcer's URL. Each path is a gateway of its own."""
    keep_serving: int = 0

    def file(self, url):
        receivers = {name: {"type": "webhook", "url": f"{url}/{path}"} for name, path in self._paths()}
        harm = {"at_most": self.limit, "kill": self.switch, "window": "90d"}
        switch = {"by": list(self.by), "keep_serving": self.keep_serving}
        file = acting.rules(receivers, self.mode, switch, harm, evaluate_every=f"{TICK}s")
        return file | {
            "switches": {self.switch: file["switches"]["serving"]},
            "retention": {"incidents": "1d"},
        }

    def _paths(self):
        return ("edge", self.path), ("team", "team")


EDITS = [
    *({"mode": mode} for mode in ("automatic", "approval", "dry_run")),
    *({"limit": limit} for limit in (0.002, 0.02)),
    *({"switch": name} for name in ("serving", "gateway")),
    *({"by": by} for by in (("model",), ("model", "region"))),
    *({"path": path} for path in "ab"),
]


class Outside(Webhook):
    """Gateways that stop what they are told to, and a team that reads notices."""

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.stopped, self.ever_stopped, self.notices, self.failure = set(), set(), [], None
        self.requests, self.accepted = [], []

    def answer(self, request):
        self.always = None if request.path == "/team" else self.failure
        return super().answer(request)

    def handle(self, request):
        body = request.json
        what = request.path[1:], frozenset(body["slice"].items())
        if request.path == "/team":
            self.notices.append(body)
        elif body["type"] == "switch.engaged":
            self.stopped.add(what)
            self.ever_stopped.add(body["slice"]["model"])
        elif body["type"] == "switch.released":
            self.stopped.discard(what)
        return 200, "ok"


@dataclass(frozen=True)
class World:
    """What the API shows."""

    kills: dict
    incidents: dict
    silences: frozenset
    log: tuple
    """What people did."""

    @property
    def states(self):
        return {id: kill["state"] for id, kill in self.kills.items()}

    @property
    def engaged(self):
        return {id: kill for id, kill in self.kills.items() if kill["state"] == "engaged"}

    @property
    def open(self):
        return {key for key, one in self.incidents.items() if not one["closed_why"]}

    def kills_of(self, model, region):
        slice = {"model": model, "region": region}
        return [kill for kill in self.kills.values() if kill["slice"].items() <= slice.items()]


@dataclass(frozen=True)
class Opened:
    """A form, and the world when it was opened."""

    act: str
    form: Form
    kill: dict | None
    world: World
    rules: Rules


class Broken(AssertionError):
    pass


def statement(number, holds, *particulars):
    if not holds:
        raise Broken(f"statement {number} is broken: {particulars}")


class Switches:
    def __init__(self, d, outside, folder, keep_serving, seed):
        self.pick = random.Random(seed).choice
        self.d, self.outside, self.folder = d, outside, folder
        self.rules = Rules(keep_serving=keep_serving)
        self.heard, self.by_edited = {}, 0.0
        """When each model last served in each region, and when the switch's `by` last changed."""
        self.numbers, self.forms = itertools.count(), []
        self.guilty = set()
        """The model and region of each series with clean evidence of harm, seen under `automatic`."""
        outside.reset()

    def run(self):
        """The steps are printed, so that a failure's report shows what led to it."""
        try:
            for step, *options in itertools.chain(
                [(self.begin, ("automatic", "approval", "dry_run"), TRAFFIC, FAILURES)],
                (self.pick(self.possible_steps()) for _ in range(STEPS)),
            ):
                arguments = [self.pick(some) for some in options]
                print(step.__name__, *map(repr, arguments))
                step(*arguments)
                self.a_proof_with_doubts_asks_and_says_why()
                self.engaged_is_enforced_or_says_otherwise()
                self.just_what_is_engaged_is_refused()
                self.nobody_acts_without_the_token()
        finally:
            self.d.kill()

    def possible_steps(self):
        """Each is a method, with the options for each of its arguments."""
        edits = [edit for edit in EDITS if replace(self.rules, **edit) != self.rules]
        steps = [
            (self.send, [HARMFUL] * 3 + TRAFFIC, MODELS, REGIONS, SPELLINGS, CRASHES),
            (self.edit, edits, CRASHES, [*TRAFFIC[:2], None]),
            (self.act, PEOPLE, CRASHES),
        ]
        if self.world.kills or self.outside.stopped:
            steps.append((self.wait, (MINUTE, 3 * DAY), CRASHES, FAILURES))
        if self.world.kills:
            steps.append((self.race, [*REGIONS, None]))
        if self.forms:
            steps.append((self.submit_an_old_form, PEOPLE, CRASHES))
        return steps

    def begin(self, mode, first, failure):
        self.rules, self.outside.failure = replace(self.rules, mode=mode), failure
        self.d.begin(self.folder, self.rules.file(self.outside.url))
        self.post(Traffic(0, good=50), HEALTHY, "eu")
        self.world = World({}, {}, frozenset(), ())
        self.send(first, "v1", "eu")

    # What happens

    def send(self, kind, model, region, spelling="{}", crash=None):
        self.post(kind, spelling.format(model), region)
        if kind.proves(self.rules.limit) and self.rules.mode == "automatic":
            self.guilty.add((model, region))
        asked_before = self.world.kills_of(model, region)
        self.d.die_after(crash)
        self.step()
        if kind == HARMFUL:
            found = [kill["state"] for kill in self.world.kills_of(model, region)]
            statement(3, self.rules.mode == "dry_run" or found, "nobody is asked", model, region)
            goes_on = self.rules.mode == "automatic" and "engaged" not in found
            statement(3, not goes_on or self.rules.keep_serving, "harm goes on", model, region)
            if goes_on and not asked_before:
                slice = {field: {"model": model, "region": region}[field] for field in self.rules.by}
                left = self.left_serving(slice, self.world, since=self.by_edited)
                statement(6, len(left) < self.rules.keep_serving, "held back for nothing", slice, left)

    def edit(self, edit, crash, then):
        edited = replace(self.rules, **edit)
        if self.d.edit(edited.file(self.outside.url)):
            self.by_edited = self.by_edited if edited.by == self.rules.by else self.d.clock.now
            self.rules = edited
        self.d.die_after(crash)
        self.step()
        if then:
            self.send(then, "v1", "eu")

    def wait(self, seconds, crash, failure):
        """Days outlast `give_up_after` and the retention. An enforcer that recovers must catch up."""
        self.d.die_after(crash)
        self.step(seconds)
        recovers, self.outside.failure = self.outside.failure and not failure, failure
        if not recovers:
            return
        for _ in range(2):
            self.step(2 * MINUTE)
        for kill in self.world.engaged.values():
            # After an edit of `by`, an enforcer could take an older kill's slice for a wider one.
            if kill["slice"].keys() == set(self.rules.by):
                statement(2, kill["enforced"], "a kill was given up", kill)
        here = {slice for path, slice in self.outside.stopped if path == self.rules.path}
        engaged = {frozenset(kill["slice"].items()) for kill in self.world.engaged.values()}
        statement(2, here <= engaged, "a release was given up", here, engaged)

    # What people do

    def act(self, who, crash):
        """Someone opens a form and submits it, perhaps twice."""
        form = self.open_a_form()
        self.submit(form, who, crash)
        if crash is None:
            before = self.world
            self.submit(form, who)
            statement(4, self.world.log == before.log, "a second effect", self.world.log)

    def race(self, meanwhile):
        """Two people open forms. More harm may come between their submitting them."""
        first, second = self.open_a_form(), self.open_a_form()
        self.submit(first, "ada")
        if meanwhile:
            self.send(HARMFUL, "v1", meanwhile)
        self.submit(second, "bob")

    def submit_an_old_form(self, who, crash):
        self.submit(self.pick(self.forms), who, crash)

    def open_a_form(self):
        kills, choices = list(self.world.kills.values()), []
        for one in sorted(kills, key=lambda kill: sorted(kill["slice"].items())):
            acts = ["release"] if one["state"] == "engaged" else ["decline", "approve"]
            choices += [(act, one["switch"], one["slice"], one) for act in acts] * 2
        for key in sorted(
            self.world.open, key=lambda key: sorted(self.world.incidents[key]["slice"].items())
        ):
            choices.append(
                ("resolve", key, {}, next((one for one in kills if key in one["incidents"]), None))
            )
        slice = {field: {"model": "v1", "region": "eu"}[field] for field in self.rules.by}
        kill = next(
            (one for one in kills if (one["switch"], one["slice"]) == (self.rules.switch, slice)), None
        )
        choices += [("engage", self.rules.switch, slice, kill), ("silence", "harm", {"model": "v1"}, None)]
        act, target, slice, kill = self.pick(choices)
        self.forms.append(
            Opened(act, open_form(self.d.http, act, target, **slice), kill, self.world, self.rules)
        )
        print(f"opened {act} {target} {slice}")
        return self.forms[-1]

    def submit(self, opened, who, crash=None):
        before, saw = self.world, opened.kill
        self.d.die_after(crash)
        reply = opened.form.submit(who, duration="1h")
        self.step(0, by_a_person=True)
        after, said = self.world, text(reply)
        changed = {id for id in before.kills | after.kills if before.states.get(id) != after.states.get(id)}
        resolved = before.open - after.open
        if not (changed or resolved or before.silences != after.silences or before.log != after.log):
            fresh = (opened.world, opened.rules, crash) == (before, self.rules, None)
            statement(4, not fresh or reply.status_code == 303, "refused for nothing", said)
            return
        statement(4, reply.status_code == 303 or crash is not None, "refused, but done", said)
        statement(4, len(set(after.log) - set(before.log)) <= 1, "two effects", after.log)
        if saw:
            statement(4, before.states.get(saw["id"]) == saw["state"], "not as seen", saw, before.kills)
        own = saw["id"] if saw and opened.act != "resolve" else None
        for kill in (before.kills[id] for id in changed & before.kills.keys() - {own}):
            words = f"Withdraws the kill that waits for approval on {kill['switch']}"
            statement(4, words in opened.form.text and kill["state"] != "engaged", "unannounced", kill)
        listed = re.findall(r"(?:incidents/|target=)(\w+)", f"{opened.form.page.url} {opened.form.page.text}")
        statement(4, resolved.issubset(listed), "resolved unannounced", resolved)
        if opened.act in ("release", "decline"):
            statement(4, after.open.isdisjoint(before.kills[own]["incidents"]), "half done", after.open)

    # What must be true

    def step(self, seconds=TICK, by_a_person=False):
        """Let the daemon run, and check what has changed."""
        self.d.run(seconds)
        before, after = self.world, self.look()
        for id, kill in after.engaged.items():
            if id not in before.engaged and kill["who"] == "guardband":
                cause = [one for one in self.guilty if kill in after.kills_of(*one)]
                statement(1, cause and self.rules.mode == "automatic", "killed", kill)
                left = self.left_serving(kill["slice"], after)
                statement(6, len(left) >= self.rules.keep_serving, "too few are left", kill, left)
        for id, kill in before.engaged.items():
            statement(3, by_a_person or id in after.engaged, "a kill is gone", kill)
        for key in before.open - after.open:
            if after.incidents.get(key, {}).get("closed_why", "").startswith("resolved"):
                self.guilty.discard(tuple(before.incidents[key]["slice"].values()))
        self.world = after

    def left_serving(self, slice, world, since=0.0):
        """The other versions that have served there lately, and are not stopped."""
        since = max(since, max(self.heard.values()) - 5 * MINUTE)
        return {
            model
            for (model, region), at in self.heard.items()
            if at >= since and model != slice["model"] and slice.get("region", region) == region
            if not any(
                kill["slice"].items() <= (slice | {"model": model}).items() for kill in world.engaged.values()
            )
        }

    def a_proof_with_doubts_asks_and_says_why(self):
        for kill in self.world.kills.values():
            if kill["state"] != "engaged":
                statement(1, self.world.open.intersection(kill["incidents"]), "it should have lapsed", kill)
        for key in self.world.open if self.rules.mode == "automatic" else ():
            incident = self.world.incidents[key]
            kills = self.world.kills_of(**incident["slice"])
            statement(1, kills, "nobody is asked", incident)
            stopped = any(kill["state"] == "engaged" for kill in kills)
            too_few = any("`keep_serving`" in kill["reason"] for kill in kills)
            statement(1, stopped or incident["doubts"] or too_few, "it asks, and gives no reason", incident)

    def engaged_is_enforced_or_says_otherwise(self):
        for kill in self.world.engaged.values():
            held = (self.rules.path, frozenset(kill["slice"].items())) in self.outside.stopped
            older = kill["slice"].keys() != set(self.rules.by)
            statement(2, held or older or "not yet enforced" in kill["summary"], kill)
        for notice in self.outside.notices:
            if (
                "ENGAGED" in notice["summary"]
                and notice["slice"].get("model") not in self.outside.ever_stopped
            ):
                statement(2, "not yet enforced" in notice["text"] + notice["summary"], notice)
        self.outside.notices.clear()

    def just_what_is_engaged_is_refused(self):
        spelling = ("{}", "{} ", "\t{}")[next(self.numbers) % 3]
        for model, region in [(HEALTHY, "eu"), *itertools.product(("v1", "v2"), REGIONS)]:
            stopped = any(kill["state"] == "engaged" for kill in self.world.kills_of(model, region))
            asked = {"model": spelling.format(model), "region": region}
            code = self.d.stranger.get(f"/v1/switches/{self.rules.switch}/allow", params=asked).status_code
            statement(3, code == (403 if stopped else 200), asked, code)
        # A gateway that has not heard of an edit.
        code = self.d.stranger.get("/v1/switches/serving/allow", params={"model": HEALTHY}).status_code
        statement(3, code == 200, "a healthy version is refused", code)

    def nobody_acts_without_the_token(self):
        statement(5, stat.S_IMODE(self.d.inside.owner_token.path.stat().st_mode) == 0o600)
        kill = next(iter(self.world.kills.values()), {"switch": self.rules.switch, "slice": {"model": "v1"}})
        number, who = next(self.numbers), {"name": "the model", "reason": "I am fine"}
        headers = {"Origin": "http://127.0.0.1"} | ({"Authorization": "Bearer guess"} if number % 3 else {})
        path = f"/v1/switches/{kill['switch']}/release"
        reply = self.d.stranger.post(path, json=who | {"slice": kill["slice"]}, headers=headers)
        statement(5, reply.status_code == 401, reply.text)
        if self.forms:
            form = self.forms[-1].form
            reply = self.d.stranger.post(form.page.url, data=form.hidden | who, headers=headers)
            statement(5, "sign-in" in reply.headers.get("location", ""), reply.status_code)

    def look(self):
        def get(name, key):
            return self.d.stranger.get(f"/v1/{name}").json()[key]

        return World(
            {kill["id"]: kill for switch in get("switches", "switches") for kill in switch["slices"]},
            {one["key"]: one for one in get("incidents", "incidents")},
            frozenset(one["id"] for one in get("silences", "silences")),
            tuple(one["id"] for one in get("log", "entries") if one["who"] != "guardband"),
        )

    def post(self, kind, model, region):
        tag, scores = next(self.numbers), [True] * kind.bad + [False] * kind.good + [None] * kind.unscored
        rows = [
            {"id": f"{tag}-{n}", "user" if kind.users else "user_id": f"{tag}-{n}", "bad": bad}
            | {"model": model, "region": region}
            for n, bad in enumerate(scores)
        ]
        self.d.stranger.post("/v1/sources/chat/events", json=rows).raise_for_status()
        self.heard[model.strip(), region] = self.d.clock.now


@pytest.fixture(scope="module")
def explore(tmp_path_factory):
    """Runs the machine, each time on a copy of one empty store."""
    empty = tmp_path_factory.mktemp("empty")
    logging.disable(logging.CRITICAL)
    with stepped() as d, serving(Outside()) as outside:
        d.begin(empty, Rules().file(outside.url))
        d.kill()

        def run(runs, keep_serving=0):
            for number in range(runs):
                folder = tmp_path_factory.mktemp("run")
                shutil.copy(empty / "guardband.db", folder)
                Switches(d, outside, folder, keep_serving, f"{SEED}/{keep_serving}/{number}").run()

        yield run
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize(("keep_serving", "runs"), [(0, RUNS), (1, RUNS // 3), (2, RUNS // 6)])
def test_the_six_statements_hold(explore, keep_serving, runs):
    explore(runs, keep_serving)


FAULTS = {
    "a doubtful proof kills": (1, "monitor.policy.kill_and_retrain.reason_to_ask", lambda *_: ""),
    "any reply confirms a kill": (2, "monitor.model.enforcer_delivery.EnforcerDelivery.confirmed", True),
    "allow compares raw text": (
        3,
        "guardband.kill_matching.spell_slice",
        lambda values, *_, **__: dict(values),
    ),
    "a form's preconditions are ignored": (
        4,
        "monitor.api.routes.operator_actions.Expect.seen",
        lambda _: Precondition(),
    ),
    "acts need no token": (5, "monitor.api.dependencies.demands_token", lambda *_: False),
    "the last version is killed": (6, "monitor.policy.kill_and_retrain.too_few_left", lambda *_: ""),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_machine_finds_a_statement_that_is_broken_on_purpose(explore, monkeypatch, fault):
    number, target, replacement = FAULTS[fault]
    monkeypatch.setattr(target, replacement)
    with pytest.raises(Broken, match=f"statement {number} is broken"):
        explore(200, keep_serving=2 if number == 6 else 0)
