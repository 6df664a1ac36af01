"""The routes under `/api/v1`: `live` for watching, `review` for the queue, `models` for control."""
