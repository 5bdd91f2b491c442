"""The HTTP replies that all pages share: their headers, redirects and errors."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute

from monitor.api.error_replies import EXPECTED_ERRORS, http_error
from monitor.config.reading.validation_messages import plain_message
from monitor.web.rendering import query, render
from rules.core.errors import InputError

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    # Under `no-referrer`, a browser would hide the Origin that forms are checked by.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_DOWNLOADS = ("/report", ".csv")

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**6)]


def root(request: Request) -> str:
    """The relative URL of the dashboard's root. Links are relative so that they work behind any prefix."""
    return "../" * (request.url.path.count("/") - 1) or "./"


def here(request: Request) -> str:
    """This page's path and query, relative to the dashboard's root."""
    return request.url.path[1:] + (f"?{request.url.query}" if request.url.query else "")


def redirect(request: Request, address: str, with_form: bool = False) -> Response:
    """Redirect to an address relative to the dashboard's root, so that it cannot lead to another site.

    With `with_form`, the status is 307, and the browser posts the same form to the new address. That keeps
    the form's values out of the URL, which a proxy might log.
    """
    return RedirectResponse(root(request) + address, 307 if with_form else 303, HEADERS)


def page(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    visitor = {name: getattr(request.state, name, False) for name in ("signed_in", "may_act", "may_review")}
    html = render(template, root=root(request), here=here(request), **visitor, **context)
    return HTMLResponse(html, status, HEADERS)


def download(content: str, filename: str, media_type: str) -> Response:
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(content, headers=headers, media_type=media_type)


class PageRoute(APIRoute):
    """A route whose errors are shown as HTML pages, not as JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                if not request.app.state.daemon.ready:
                    raise HTTPException(
                        503, "guardband is starting, and waits for its store. Nothing is judged yet."
                    )
                return await handler(request)
            except RequestValidationError as error:
                causes = (f"{found['loc'][-1]}: {plain_message(found)}" for found in error.errors())
                refused = http_error(InputError("; ".join(causes)))
            except EXPECTED_ERRORS as error:
                refused = http_error(error)
            status, message = refused.status_code, refused.detail
            if status == 401:
                return redirect(request, "sign-in" + query(back=here(request)), request.method == "POST")
            # Loading the page again may help, unless that would repeat a download or a form.
            retry = status == 503 and request.method == "GET" and not request.url.path.endswith(_DOWNLOADS)
            return page(request, "refused.html", status, code=status, message=message, retry=retry)

        return handle
