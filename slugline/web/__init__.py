"""The HTTP services, on Starlette and uvicorn.

`serve` and `console` are the two services. They share `server`, which listens and runs an
application, `protocol`, which bounds each connection, and `tokens`, which checks bearer tokens.
"""
