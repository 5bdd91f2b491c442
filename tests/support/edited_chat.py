"""A stepped daemon whose file a test edits."""

import yaml

from monitor.config import load
from monitor.reports.reload_preview import preview
from tests.support import acting

TICK = 10


class Chat:
    """A daemon with one constraint, `harm`, whose keys a test edits."""

    def __init__(self, d, folder, hook):
        self.d, self.folder, self._hook, self._posted = d, folder, hook, 0

    def file(self, more=(), source=None, fields=None, mode="automatic", **harm):
        harm = {"by": [], "notify": ["team"]} | harm
        team = {"team": self._hook.receiver | {"update_every": "1s"}}
        file = acting.rules(team, mode, {"by": ["model"]}, harm, evaluate_every=f"{TICK}s")
        file["constraints"][0] = {key: one for key, one in file["constraints"][0].items() if one is not None}
        file["sources"]["chat"]["fields"] |= {"topic": "text"} | (fields or {})
        file["sources"]["chat"] |= source or {}
        file["constraints"] += [{"source": "chat"} | one for one in more]
        return file

    def begin(self, **keys):
        self.d.begin(self.folder, self.file(**keys))

    def edit(self, **keys):
        assert self.d.edit(self.file(**keys))
        self.d.run(TICK)

    def check(self, **keys):
        (copy := self.folder / "copy.yaml").write_text(yaml.safe_dump(self.file(**keys)))
        return [
            one.message for one in preview(self.get("outline"), load(copy, secrets=True), self.get("status"))
        ]

    def post(self, count, bad, topic="code", run=True, **values):
        ids = [f"r{self._posted + n}" for n in range(count)]
        self._posted += count
        rows = [{"id": id, "user": id, "model": "v2", "topic": topic, "bad": bad} | values for id in ids]
        self.d.http.post("/v1/sources/chat/events", json=rows).raise_for_status()
        if run:
            self.d.run(TICK)
        return ids

    def get(self, route):
        return self.d.http.get(f"/v1/{route}").raise_for_status().json()

    def series(self, name="harm"):
        return [one for one in self.get("status")["constraints"] if one["name"] == name]

    def open(self):
        return self.get("incidents?state=open")["incidents"]

    def kills(self):
        return [kill["state"] for kill in self.get("switches")["switches"][0]["slices"]]

    def notices(self):
        return [(body["type"], body["key"]) for body in self._hook.bodies if "incident" in body["type"]]
