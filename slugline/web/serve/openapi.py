"""The OpenAPI document of `serve`, built from the schemas of the Kafka messages."""

from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from slugline.settings import Settings
from slugline.web.serve.errors import STATUS_BY_REASON, ErrorBody
from slugline_schemas.messages import MAX_ID_CHARS, TEXT_FIELDS, Headline, Result

REFERENCE_TEMPLATE = "#/components/schemas/{model}"


def build_openapi_document(settings: Settings) -> dict[str, Any]:
    """Return the OpenAPI 3.1 document of a server with `settings`."""
    _, definitions = models_json_schema(
        [(Headline, "validation"), (Result, "validation"), (ErrorBody, "validation")],
        ref_template=REFERENCE_TEMPLATE,
    )
    schemas = definitions["$defs"]
    schemas["Headline"] = _adapt_headline_schema(schemas["Headline"], settings)
    probe = {"200": _describe_text("`ok`"), "503": _describe_text("The reason.")}
    metrics = {"200": _describe_text("The metrics, in Prometheus's text format.")}
    document = {"200": _describe_json("OpenAPI 3.1.", {"type": "object"})}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Slugline", "version": version("slugline")},
        "paths": {
            "/classify": {"post": _describe_classify(settings)},
            "/healthz": _describe_get("getLiveness", "Check liveness.", probe),
            "/readyz": _describe_get("getReadiness", "Check that a model is live.", probe),
            "/metrics": _describe_get("getMetrics", "Get the metrics.", metrics),
            "/openapi.json": _describe_get("getDocument", "Get this document.", document),
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _adapt_headline_schema(schema: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the `schema` of a Kafka headline, with the fields and limits of this server."""
    worker = settings.worker
    if worker.text_field or worker.id_field != "id":
        text_field = worker.text_field or TEXT_FIELDS[0]
        description = f"The text is at `{text_field}`, and any id is at `{worker.id_field}`."
        return {"type": "object", "description": description}
    properties = schema["properties"]
    properties["title"]["pattern"] = r"[^\s\x1c-\x1f\x85]"
    properties["id"]["maxLength"] = MAX_ID_CHARS
    return schema | {"description": f"A headline. {' or '.join(TEXT_FIELDS)} may hold the text."}


def _describe_classify(settings: Settings) -> dict[str, Any]:
    """Return the operation of `POST /classify`."""
    max_count = settings.serve.max_request_headlines

    def describe_one_or_list(model: str) -> dict[str, Any]:
        item = {"$ref": REFERENCE_TEMPLATE.format(model=model)}
        return {"oneOf": [item, {"type": "array", "items": item, "maxItems": max_count}]}

    responses = {"200": _describe_json("The results, in order.", describe_one_or_list("Result"))}
    for status in sorted(set(STATUS_BY_REASON.values())):
        reasons = [f"`{reason}`" for reason, value in STATUS_BY_REASON.items() if value == status]
        responses[str(status.value)] = _describe_json(
            f"The reason is {' or '.join(reasons)}.",
            {"$ref": REFERENCE_TEMPLATE.format(model="ErrorBody")},
        )
    request_body = _describe_json(
        f"At most {settings.serve.max_request_bytes} bytes.", describe_one_or_list("Headline")
    )
    return {
        "operationId": "classify",
        "summary": "Return the result of a headline, or a list of results for a list.",
        "security": [{"token": []}] if settings.serve.token else [],
        "requestBody": request_body | {"required": True},
        "responses": responses,
    }


def _describe_get(operation_id: str, summary: str, responses: dict[str, Any]) -> dict[str, Any]:
    return {"get": {"operationId": operation_id, "summary": summary, "responses": responses}}


def _describe_json(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _describe_text(description: str) -> dict[str, Any]:
    return {"description": description, "content": {"text/plain": {"schema": {"type": "string"}}}}
