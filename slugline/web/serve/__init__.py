"""`slugline serve`: classification over HTTP, with the worker's deserializer, scorer and reloader.

`endpoint` shows the path of a request, through `requests`, `batcher` and `batches`. `models` holds
the live model, `app` has the routes, and `service` assembles the parts.
"""
