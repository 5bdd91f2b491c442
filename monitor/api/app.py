"""Assembles the routers into one application, with its handlers of errors."""

from collections import Counter
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect

from monitor.api.dependencies import as_json, needs
from monitor.api.error_replies import EXPECTED_ERRORS, refusal
from monitor.api.origin_and_size_checks import RequestChecks
from monitor.daemon.daemon import Daemon

# Routers are tried in this order, so the busiest come first. They are named and not imported, because the
# pages are in a layer above this one.
ROUTERS = [
    "monitor.api.routes.post_events:router",
    "monitor.api.routes.read_switches:router",
    "monitor.api.routes.otlp:router",
    "monitor.api.routes.status_and_probes:router",
    "monitor.api.routes.status_and_probes:probes",
    "monitor.api.routes.rollout_gate:router",
    "monitor.api.routes.audit_queue:router",
    "monitor.api.routes.operator_actions:router",
    "monitor.api.routes.metrics:router",
    "monitor.api.routes.series_history:router",
    "monitor.api.routes.incident_events:router",
    "monitor.web.incident_events_page:router",
    "monitor.web.dashboard_pages:router",
    "monitor.web.dashboard_pages:files",
    "monitor.web.action_forms:router",
    "monitor.web.labelling_page:pages",
    "monitor.web.labelling_page:requests",
    "monitor.web.sign_in_and_csrf:router",
]


def create_app(daemon: Daemon) -> FastAPI:
    # FastAPI's own telemetry would cost every request, and could feed guardband's traces back into it.
    no_telemetry: Any = {"tracing": False, "metrics": False, "logs": False}
    app = FastAPI(title="guardband", version=version("guardband"), openapi_url=None, telemetry=no_telemetry)
    app.state.daemon, app.state.replies = daemon, Counter()
    for entry in ROUTERS:
        app.include_router(resolve_name(entry))

    @app.get("/openapi.json", dependencies=[needs("read")], tags=["state"])
    def openapi() -> Response:
        """This description."""
        return as_json(app.openapi())

    app.add_middleware(RequestChecks, daemon=daemon, replies=app.state.replies)
    for failure in (*EXPECTED_ERRORS, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(failure, refusal)
    return app
