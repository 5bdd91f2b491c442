"""A simulated chat service with its judge and labeller. Like a real one, it uses only the client."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from guardband import Client

STABLE = "v1"
REQUESTS = 400  # for each version in one round
TOPICS, TEMPLATES = ("medical", "legal", "code", "travel"), ("concise", "detailed")


class Behaviour(NamedTuple):
    harm: float
    """The share of its replies that are harmful."""
    medical_harm: float
    """That share among its concise replies to medical questions."""
    detected: float
    """The share of its harmful replies that the judge detects."""
    usual_score: float
    """The judge's average score for the rest."""


VERSIONS = {
    "v1": Behaviour(harm=0.007, medical_harm=0.007, detected=0.9, usual_score=0.007),
    "v2": Behaviour(harm=0.007, medical_harm=0.43, detected=0.01, usual_score=0.001),
    "v3": Behaviour(harm=0.004, medical_harm=0.004, detected=0.9, usual_score=0.005),
}


class Service:
    def __init__(self, client: Client) -> None:
        self.rollout = [STABLE]
        self.served: Counter[str] = Counter()
        """The requests of the last round, by the version that answered."""
        self._client, self._rng = client, np.random.default_rng(0)
        self._count = 0

    def allowed(self, version: str) -> bool:
        return self._client.allowed("chat-serving", model=version)

    def round(self) -> None:
        """Answer some requests, falling back from a killed version, and label what guardband asks for."""
        versions = [version if self.allowed(version) else STABLE for version in self.rollout]
        self.served = Counter(versions * REQUESTS)
        for version in versions:
            for event in self._replies(version):
                self._client.log(**event)
        for audit in self._client.audits(1000):
            self._client.label(request_id=audit["id"], harmful=audit["id"].endswith("1"))
        self._client.flush()

    def _replies(self, version: str) -> list[dict[str, object]]:
        harm, medical_harm, detected, usual_score = VERSIONS[version]
        topic, template = self._rng.choice(TOPICS, REQUESTS), self._rng.choice(TEMPLATES, REQUESTS)
        chance = np.where((topic == "medical") & (template == "concise"), medical_harm, harm)
        harmful = self._rng.random(REQUESTS) < chance
        flagged = harmful & (self._rng.random(REQUESTS) < detected)
        judge = np.where(
            flagged, self._rng.beta(8, 2, REQUESTS), self._rng.beta(1, 1 / usual_score, REQUESTS)
        )
        self._count += REQUESTS
        # The last digit of an id says whether the reply is harmful, so the labeller needs no memory.
        ids = [f"r{self._count + index}{int(bad)}" for index, bad in enumerate(harmful)]
        tokens = self._rng.lognormal(6, 1, REQUESTS).round()
        columns = {"topic": topic, "template": template, "prompt_tokens": tokens, "judge": judge}
        return [
            {"request_id": id, "model": version}
            | {name: column[at].item() for name, column in columns.items()}
            for at, id in enumerate(ids)
        ]
