"""Running the console's background loops, and keeping the last error of each."""

import threading
from collections.abc import Callable
from typing import Literal

import structlog

from slugline.errors import SluglineError, describe_error

Component = Literal["kafka", "redis", "store", "publisher"]

log = structlog.get_logger()


class ComponentHealth:
    """The current error of each component that has one."""

    def __init__(self) -> None:
        self._errors: dict[Component, str] = {}

    def get_errors(self) -> dict[Component, str]:
        """Return a copy of the errors."""
        return self._errors.copy()

    def record_success(self, component: Component) -> None:
        """Clear the error of `component`."""
        if self._errors.pop(component, None):
            log.info("Recovered", component=component)

    def run_loop(
        self,
        component: Component,
        run_step: Callable[[], None],
        interval_seconds: float,
        stop: threading.Event,
    ) -> None:
        """Call `run_step` every `interval_seconds` until `stop` is set, whatever it raises."""
        while not stop.is_set():
            try:
                run_step()
            except Exception as error:
                if component not in self._errors:
                    is_unexpected = not isinstance(error, SluglineError)
                    fields = {"component": component, "cause": describe_error(error)}
                    log.error("Failed, and will retry", **fields, exc_info=is_unexpected)
                self._errors[component] = describe_error(error)
            else:
                self.record_success(component)
            stop.wait(interval_seconds)
