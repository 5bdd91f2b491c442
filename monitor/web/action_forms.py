"""The forms by which a person acts. Each lists what will happen, and asks for a name and a reason.

A form carries what it showed, and the action is refused if that has changed by the time it is submitted.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import orjson
import pydantic
from fastapi import APIRouter, Depends, Request, Response
from sqlalchemy.exc import SQLAlchemyError

from monitor.api.dependencies import TheDaemon
from monitor.api.error_replies import http_error
from monitor.api.query_parameters import Pairs, slice_from
from monitor.api.routes.operator_actions import Expect, RecordId
from monitor.daemon.daemon import Daemon
from monitor.daemon.ingest.intake import Busy
from monitor.daemon.operations.operator import Operator, preview
from monitor.daemon.operations.plan import Plan
from monitor.daemon.operations.planner import OperationPlanner
from monitor.daemon.operations.preconditions import AlreadyDone, Conflict, Precondition
from monitor.web.replies import PageRoute, page, redirect
from monitor.web.sign_in_and_csrf import UNSENT, Form, signed_in
from rules.core.errors import InputError
from rules.core.quantities import parse_duration
from rules.model.actions_taken import Verb

router = APIRouter(route_class=PageRoute, dependencies=[signed_in("admin")], include_in_schema=False)

ActName = Literal["approve", "decline", "engage", "release", "resolve", "silence", "unsilence", "resend"]


@dataclass(frozen=True)
class FormAction:
    """The parameters in a form's URL. They include the kill's id, so a reload cannot pick another kill."""

    act: ActName
    target: str
    slice: dict[str, str]
    kill: str | None
    back: str

    @property
    def seen(self) -> Precondition:
        """The precondition that the URL implies: the kill's id, and for a release an engaged switch.

        The API differs, in that its release can also decline a kill that waits for approval.
        """
        return Precondition(self.kill, "engaged" if self.act == "release" else None)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The planner and the operator each have a method named after the act, which takes these."""
        has_no_slice = self.act in ("resolve", "unsilence", "resend")
        return (self.target,) if has_no_slice else (self.target, self.slice)

    def plan(self, planner: OperationPlanner) -> Plan:
        plan: Plan = getattr(planner, self.act)(*self.arguments)
        return plan

    def do(self, operator: Operator, form: dict[str, str]) -> None:
        if self.act == "silence":
            operator.silence(self.target, self.slice, parse_duration(form.get("duration", "")))
        else:
            getattr(operator, self.act)(*self.arguments)


def _form_action(
    act: ActName, target: str, slice: Pairs, kill: RecordId | None = None, back: str = ""
) -> FormAction:
    return FormAction(act, target, slice_from(slice), kill, back)


TheAction = Annotated[FormAction, Depends(_form_action)]


@router.get("/act/{act}")
def show_form(request: Request, daemon: TheDaemon, action: TheAction) -> Response:
    return _form(request, daemon, action, {})


@router.post("/act/{act}")
def do(request: Request, daemon: TheDaemon, action: TheAction, form: Form) -> Response:
    try:
        seen = Expect.model_validate_json(form["seen"]).seen() if "seen" in form else action.seen
    except pydantic.ValidationError:
        raise InputError("the submitted form is malformed; open it again") from None
    if UNSENT in form:
        expired = "Nothing was done, since your sign-in had expired. Check the form, and send it again."
        return _form(request, daemon, action, form, 200, expired, seen.kill, keep=seen)
    try:
        action.do(Operator(daemon, form.get("name", ""), form.get("reason", ""), seen), form)
    except AlreadyDone:
        pass  # After a double click, the browser shows only the second reply, so that must succeed too.
    except (InputError, ValueError, Busy, SQLAlchemyError) as error:
        refused = http_error(error)
        status, message = refused.status_code, refused.detail
        if isinstance(error, Conflict):
            return _form(request, daemon, action, form, status, f"Nothing was done. {message}", seen.kill)
        if isinstance(error, SQLAlchemyError):
            message = f"Nothing was done, since {message}"
        return _form(request, daemon, action, form, status, message, seen.kill, keep=seen)
    return redirect(request, action.back)


def _form(
    request: Request,
    daemon: Daemon,
    action: FormAction,
    form: dict[str, str],
    status: int = 200,
    error: str | None = None,
    kill: str | None = None,
    keep: Precondition | None = None,
) -> Response:
    """Render the form for the current state, or only an explanation if the action is no longer possible.

    `kill` is the id of the kill for which the form was first opened. A form that approves, declines or
    releases stays tied to it. `keep` holds the preconditions of a form that is shown again, as after a typing
    mistake. They are not refreshed, because the person is unlikely to read the page again.
    """
    ends_a_kill = action.act in ("approve", "decline", "release")
    wanted = replace(action.seen, kill=kill) if kill and ends_a_kill else action.seen
    plan, incident, shown = None, None, None
    try:
        incident = daemon.incident(action.target) if action.act == "resolve" else None
        plan = preview(daemon, action.plan, wanted)
        shown = keep or plan.seen
    except (SQLAlchemyError, Busy):
        if not keep:
            raise
        shown = keep  # It can be sent again as it was, although its effects cannot be listed now.
    except InputError as refusal:
        if error is None and not isinstance(refusal, Conflict):
            raise
        if not error:
            status, error = http_error(refusal).status_code, str(refusal)
    resolved = plan.resolves if plan else ()
    return page(
        request,
        "act.html",
        status,
        **vars(action),
        incident=incident,
        switch=daemon.config.switches.get(action.target),
        plan=plan,
        retraining=sorted({name for one in resolved for name in one.targets(Verb.COOLDOWN)}),
        seen=shown and orjson.dumps(shown).decode(),
        form=form,
        error=error,
    )
