"""The console's ASGI application, and the command that serves it."""

import threading
from http import HTTPStatus
from pathlib import Path

import structlog
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse, Response

from slugline.errors import GateRefusedError, SluglineError
from slugline.process.garbage_collection import GarbageCollector
from slugline.settings import Settings
from slugline.web.console.api import live, models, review
from slugline.web.console.api.dependencies import require_role
from slugline.web.console.browser_policy import BrowserPolicyMiddleware
from slugline.web.console.console import Console
from slugline.web.console.errors import UnauthenticatedError, get_http_status
from slugline.web.console.metrics import ConsoleMetrics
from slugline.web.server import format_url, open_server_socket, run_server
from slugline.web.tokens import CHALLENGE_HEADERS
from slugline_schemas.fields import Contract
from slugline_schemas.releases import GateReport

API_PREFIX = "/api/v1"
STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_REQUEST_BYTES = 1024 * 1024
MAX_LISTED_VALIDATION_ERRORS = 5
GRACE_SECONDS = 10

log = structlog.get_logger()


class ErrorResponse(Contract):
    """Why a request failed, and the remedy."""

    error: str
    report: GateReport | None = None


def run_console(settings: Settings, stop: threading.Event) -> None:
    """Serve the console until `stop` is set. Raise `SluglineError` if it may not listen."""
    listener = open_server_socket(
        settings.console.host,
        settings.console.port,
        section="console",
        is_authenticated=settings.console.is_authenticated,
        credential_setting="console.tokens or console.identity_header",
    )
    console = Console(settings, stop)
    with listener, console.run_loops():
        app = create_app(console)
        GarbageCollector().freeze_imported_objects()  # or each full collection delays requests
        log.info("Started", url=format_url(listener), http_port=listener.getsockname()[1])
        run_server(app, listener, stop, grace_seconds=GRACE_SECONDS)


def create_app(console: Console) -> FastAPI:
    """Return the application. Every route under `API_PREFIX` needs at least a viewer."""
    app = FastAPI(
        title="Slugline control API",
        version="1",
        openapi_url=f"{API_PREFIX}/openapi.json",
        docs_url=None,
        redoc_url=None,
        max_body_size=MAX_REQUEST_BYTES,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            SluglineError: _report_slugline_error,
            RequestValidationError: _report_validation_error,
            HTTPException: _report_http_error,
        },
    )
    app.state.console = console
    app.add_middleware(
        BrowserPolicyMiddleware, allowed_hosts=console.settings.console.allowed_hosts
    )
    for module in (live, review, models):
        app.include_router(
            module.router,
            prefix=API_PREFIX,
            dependencies=[Depends(require_role("viewer"))],
            responses={"default": {"model": ErrorResponse}},
        )
    metrics = ConsoleMetrics()

    @app.get("/healthz", include_in_schema=False)
    async def check_health() -> Response:
        """Answer during an outage too, which the console must stay up to show."""
        return PlainTextResponse("ok")

    @app.get("/metrics", include_in_schema=False)
    def render_metrics() -> Response:
        content = metrics.render_metrics(
            console.estimates,
            console.release.version if console.release else None,
            console.settings.console.min_accuracy,
            console.health.get_errors(),
        )
        return Response(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.frontend("/", directory=STATIC_DIRECTORY, fallback=None)
    return app


async def _report_slugline_error(_: Request, error: SluglineError) -> Response:
    report = error.report if isinstance(error, GateRefusedError) else None
    body = ErrorResponse(error=str(error), report=report)
    headers = CHALLENGE_HEADERS if isinstance(error, UnauthenticatedError) else None
    content = body.model_dump(mode="json", exclude=None if report else {"report"})
    return JSONResponse(content, get_http_status(error), headers)


async def _report_validation_error(_: Request, error: RequestValidationError) -> Response:
    """Name each invalid field, without the value that FastAPI's own response would repeat."""
    descriptions = [
        f"{'.'.join(map(str, details['loc']))!r}: {details['msg']}"
        for details in error.errors()[:MAX_LISTED_VALIDATION_ERRORS]
    ]
    return JSONResponse({"error": "; ".join(descriptions)}, HTTPStatus.UNPROCESSABLE_ENTITY)


async def _report_http_error(_: Request, error: HTTPException) -> Response:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)
