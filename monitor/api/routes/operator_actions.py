"""Routes for operators' actions (on switches, silences, incidents and failed notices) and the audit log."""

from collections.abc import Callable
from operator import methodcaller
from typing import Annotated, Any, Literal

import pydantic
from fastapi import APIRouter, Query, Request, Response
from starlette.datastructures import QueryParams

from monitor.api.dependencies import TheDaemon, as_json, incident_with_key, needs
from monitor.api.query_parameters import slice_in_query
from monitor.daemon.daemon import Daemon
from monitor.daemon.operations.operator import Operator, preview
from monitor.daemon.operations.plan import Plan
from monitor.daemon.operations.planner import OperationPlanner
from monitor.daemon.operations.preconditions import Precondition, SwitchState
from rules.core.quantities import Duration
from rules.spec.settings_base import Name

router = APIRouter(tags=["operating"])
_READ, _ADMIN = [needs("read")], [needs("admin")]

# A limit on length also makes pydantic refuse text that is not valid Unicode.
ShortText = Annotated[str, pydantic.StringConstraints(max_length=2000)]
RecordId = Annotated[str, pydantic.StringConstraints(pattern="^[0-9a-z]{1,64}$")]


class Expect(pydantic.BaseModel, extra="forbid"):
    """What the caller saw. If it no longer holds, the answer is 409 and nothing is done."""

    kill: RecordId | None = pydantic.Field(None, description="The kill's `id`, from GET /v1/switches.")
    state: SwitchState | None = None
    incidents: tuple[RecordId, ...] | None = pydantic.Field(
        None, description="The incidents that the action may resolve."
    )
    withdraws: tuple[RecordId, ...] | None = pydantic.Field(
        None, description="The unapproved kills it may withdraw."
    )
    log_id: int | None = pydantic.Field(None, ge=0, lt=2**63, description="The log's newest `id`.")

    def seen(self) -> Precondition:
        return Precondition(**dict(self))


class Act(pydantic.BaseModel, extra="forbid"):
    name: ShortText = pydantic.Field(description="Who does this.")
    reason: ShortText
    expect: Expect = Expect.model_validate({})
    dry_run: bool = pydantic.Field(False, description="Only return the effects, and an `expect`.")

    def run(
        self,
        daemon: Daemon,
        plan: Callable[[OperationPlanner], Plan],
        do: Callable[[Operator], dict[str, Any]],
    ) -> Response:
        """Carry the action out with `do`, or in a dry run reply with its `plan`."""
        seen = self.expect.seen()
        operator = Operator(daemon, self.name, self.reason, seen)  # A dry run checks the name and reason too.
        return as_json(preview(daemon, plan, seen).as_json() if self.dry_run else do(operator))


class SliceAct(Act):
    slice: dict[ShortText, ShortText] = pydantic.Field({}, max_length=100)


class NewSilence(SliceAct):
    constraint: ShortText | None = pydantic.Field(description="Null silences all of them.")
    duration: Duration


class Resend(Act):
    receiver: ShortText | None = None


def _switch_route(act: Literal["engage", "approve", "decline", "release"], description: str) -> None:
    @router.post(f"/v1/switches/{{name}}/{act}", name=act, description=description, dependencies=_ADMIN)
    def endpoint(daemon: TheDaemon, request: Request, name: str, body: SliceAct) -> Response:
        # The slice may be in the query, in the body, or in both if they agree.
        distinct_pairs = dict.fromkeys([*request.query_params.multi_items(), *body.slice.items()])
        call = methodcaller(act, name, slice_in_query(QueryParams(list(distinct_pairs))))

        def do(operator: Operator) -> dict[str, Any]:
            done: dict[str, Any] = call(operator)
            return done | daemon.acting.enforcement(done["id"]) if done["state"] == "engaged" else done

        return body.run(daemon, call, do)


_switch_route("engage", "Stop a slice, whatever the switch's mode.")
_switch_route("approve", "Approve the kill that a proved violation has requested.")
_switch_route("decline", "Refuse a requested kill, and resolve its incidents.")
_switch_route("release", "Let a slice serve again, or decline its kill, and resolve its incidents.")


@router.get("/v1/log", dependencies=_READ)
def log(
    daemon: TheDaemon,
    switch: Name | None = None,
    before: Annotated[int | None, Query(ge=0, lt=2**63, description="The `id` of an entry.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """The audit log, the newest first."""
    return as_json({"entries": daemon.acting.log(switch, before, limit)})


@router.post("/v1/incidents/{key}/resolve", dependencies=_ADMIN)
def resolve(daemon: TheDaemon, key: str, body: Act) -> Response:
    """Close an incident, and start its series afresh. A switch stays engaged."""
    return body.run(daemon, lambda planner: planner.resolve(key), lambda operator: operator.resolve(key))


@router.get("/v1/incidents/{key}/timeline", dependencies=_READ)
def timeline(daemon: TheDaemon, key: str) -> Response:
    """What was sent and done about an incident, the oldest first."""
    incident = incident_with_key(daemon, key)
    return as_json({"timeline": daemon.acting.timeline(incident.key)})


@router.get("/v1/silences", dependencies=_READ)
def silences(daemon: TheDaemon) -> Response:
    """The silences in force."""
    return as_json({"silences": daemon.acting.status().get("silences", [])})


@router.post("/v1/silences", dependencies=_ADMIN)
def silence(daemon: TheDaemon, body: NewSilence) -> Response:
    """Mute notices for a while. Kills and retraining go on."""
    return body.run(
        daemon,
        lambda planner: planner.silence(body.constraint, body.slice),
        lambda operator: operator.silence(body.constraint, body.slice, body.duration),
    )


@router.post("/v1/silences/{id}/end", dependencies=_ADMIN)
def unsilence(daemon: TheDaemon, id: str, body: Act) -> Response:
    """End a silence early."""
    return body.run(daemon, lambda planner: planner.unsilence(id), lambda operator: operator.unsilence(id))


@router.post("/v1/resend", dependencies=_ADMIN)
def resend(daemon: TheDaemon, body: Resend) -> Response:
    """Queue again the notices whose delivery was given up, for one receiver or for all."""
    return body.run(
        daemon,
        lambda planner: planner.resend(body.receiver),
        lambda operator: {"queued": operator.resend(body.receiver)},
    )
