"""`slugline console`: the editors' web pages, and the control API that they use.

`service` starts the background loops and the server. `api` has the routes, `review` the queue,
and `static` the pages. A console holds only caches, so any replica can answer any request.
"""
