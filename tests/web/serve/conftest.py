import threading
from contextlib import ExitStack, closing

import httpx2
import pytest
from jsonschema import Draft202012Validator

from slugline.settings import Settings
from slugline.web.serve.app import ServeApp
from slugline.web.serve.metrics import ServeMetrics
from slugline.web.serve.models import FixedModel
from tests.support.web import run_app_in_thread


class DocumentedClient(httpx2.Client):
    """A client that checks every response against the server's own OpenAPI document."""

    def __init__(self, url, app, stop):
        super().__init__(base_url=url, timeout=60, trust_env=False)
        self.app, self.stop = app, stop
        self.document = self.get("/openapi.json").json()
        self.event_hooks = {"response": [self.check_response]}

    def create_validator(self, schema):
        return Draft202012Validator(schema | {"components": self.document["components"]})

    def check_response(self, response):
        response.read()
        request = response.request
        operation = self.document["paths"][request.url.path][request.method.lower()]
        media_type = response.headers["content-type"].partition(";")[0]
        schema = operation["responses"][str(response.status_code)]["content"][media_type]["schema"]
        body = response.json() if media_type == "application/json" else response.text
        self.create_validator(schema).validate(body)


@pytest.fixture
def start_server():
    """Return a function that serves a classifier with the given sections, and returns a client."""
    with ExitStack() as cleanup:

        def start(classifier, **sections):
            settings, metrics, stop = Settings(**sections), ServeMetrics(), threading.Event()
            app = ServeApp(settings, FixedModel(classifier, settings, metrics), metrics, stop)
            url = cleanup.enter_context(run_app_in_thread(app))
            return cleanup.enter_context(closing(DocumentedClient(url, app, stop)))

        yield start
