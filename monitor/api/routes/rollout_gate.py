"""Routes of the rollout gate, in the two forms that Argo Rollouts and Flagger read."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from monitor.api.dependencies import RETRY, TheDaemon, as_json, needs
from monitor.api.query_parameters import slice_in_query
from monitor.api.routes.read_switches import switch_cache_of
from monitor.daemon.daemon import Daemon
from monitor.engine.rollout_gate import gate
from monitor.engine.status_json import ordered_statuses

router = APIRouter(dependencies=[needs("read")], tags=["gate"])


@router.get("/v1/gate")
def read_gate(daemon: TheDaemon, request: Request) -> Response:
    """The worst verdict of the hard constraints for the slice in the query, always with a 200."""
    return as_json(_verdict(daemon, request))


@router.post("/v1/gate")
def pass_gate(daemon: TheDaemon, request: Request) -> Response:
    """200 if every hard constraint holds for the slice in the query, and 412 if not."""
    result = _verdict(daemon, request)
    # Flagger copies the body of a failure into a Kubernetes event, so it is short.
    brief = {name: result[name] for name in ("verdict", "summary")}
    return as_json(brief, 200 if result["verdict"] == "holds" else 412)


def _verdict(daemon: Daemon, request: Request) -> dict[str, Any]:
    view = daemon.snapshot()
    if error := view.store_error:
        raise HTTPException(503, f"nothing is being judged while the store fails: {error}", RETRY)
    statuses = ordered_statuses(view.config, view.statuses)
    return gate(view.config, statuses, slice_in_query(request.query_params), switch_cache_of(request).kills)
