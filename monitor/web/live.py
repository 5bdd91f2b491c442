"""A running daemon's view model, and the HTTP replies that all pages share."""

import time
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from sqlalchemy.exc import SQLAlchemyError

from monitor.config.errors import plain_message
from monitor.daemon.daemon import Daemon
from monitor.engine.history import Recording
from monitor.engine.summary import linked
from monitor.model.errors import NotFound
from monitor.store.database import cause
from monitor.store.sources.history import StoredHistory
from monitor.web.rendering import query, render
from monitor.web.view_model import ViewModel
from rules.core.errors import InputError
from rules.model.verdicts import Incident

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    # Under `no-referrer`, a browser would hide the Origin that forms are checked by.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def view_of(daemon: Daemon) -> ViewModel:
    """If the store cannot be read, this has the last known statuses and the error, but no history."""
    snapshot = daemon.view()
    errors = {
        "file_error": daemon.reloader.error,
        "store_error": snapshot.store_error or daemon.intake.failure,
    }
    state = {"sources": daemon.sources(snapshot), "daemon": errors} | daemon.acting.status()
    known = snapshot.config, linked(snapshot.config, snapshot.statuses), state, time.time()
    if snapshot.read_error:
        return ViewModel(*known, Recording(), lambda key: None, lambda name, most: [], lambda key: [])

    def incidents(name: str | None, most: int) -> list[Incident]:
        found = daemon.incidents(open=True, name=name, limit=most)
        return found + daemon.incidents(open=False, name=name, limit=most - len(found))

    return ViewModel(
        *known, StoredHistory(daemon.database), cache(daemon.incident), incidents, daemon.acting.timeline
    )


def root(request: Request) -> str:
    """Every link is relative, so that the pages work behind any path prefix."""
    return "../" * (request.url.path.count("/") - 1) or "./"


def here(request: Request) -> str:
    """This page's address, from the root."""
    return request.url.path[1:] + (f"?{request.url.query}" if request.url.query else "")


def redirect(request: Request, address: str) -> Response:
    """Redirect to an address under the root, so that no address can lead to another site."""
    return RedirectResponse(root(request) + address, 303, HEADERS)


def page(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    signed_in = getattr(request.state, "signed_in", False)
    html = render(template, root=root(request), here=here(request), signed_in=signed_in, **context)
    return HTMLResponse(html, status, HEADERS)


class PageRoute(APIRoute):
    """A route whose errors are shown as HTML pages, not as JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await handler(request)
            except HTTPException as error:
                if error.status_code == 401:
                    return redirect(request, "sign-in" + query(back=here(request)))
                status, message = error.status_code, str(error.detail)
            except RequestValidationError as error:
                causes = (f"{found['loc'][-1]}: {plain_message(found)}" for found in error.errors())
                status, message = 400, "; ".join(causes)
            except InputError as error:
                status, message = 404 if isinstance(error, NotFound) else 400, str(error)
            except SQLAlchemyError as error:
                status, message = 503, f"the store failed: {cause(error)}"
            return page(request, "refused.html", status, code=status, message=message)

        return handle
