"""The handle that a non-blocking `submit` method returns."""

from collections.abc import Callable


class Pending[Value]:
    """A value that is being computed. `wait_for_value` blocks until it is ready, and returns it.

    Unlike a `Future`, it needs no thread to complete it: the caller of `result` does the last step.
    """

    def __init__(self, wait_for_value: Callable[[], Value]) -> None:
        self._wait_for_value = wait_for_value

    def result(self) -> Value:
        """Block until the value is ready and return it, or raise the computation's error.

        Any thread may call it. Each call repeats the last step, so call it once.
        """
        return self._wait_for_value()
