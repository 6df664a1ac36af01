"""Creating checkpoints: recipes, training, and the service that runs training jobs."""

import slugline  # noqa: F401 - it turns off telemetry before any module here imports a library
