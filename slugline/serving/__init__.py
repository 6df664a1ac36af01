"""The parts of serving a model that the worker, `serve` and the commands share.

A record goes through `deserializer`, `scorer` and `serializer`, and `batch_size` decides how many
go at once. `reloader` loads the desired release through `model_cache`. `heartbeat` and `metrics`
report the live model, and `health_endpoints` serves the HTTP probes on a socket from `listener`.
"""
