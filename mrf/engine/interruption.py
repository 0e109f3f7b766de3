"""Ending long tasks on helper threads, which Ctrl-C does not reach."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextvars import ContextVar

from mrf.engine.workers import Result, Task, Workers

_failures: ContextVar[list[type]] = ContextVar("failures")  # of this thread's map


def map_until_interrupted(
    workers: Workers, function: Callable[[Task], Result], tasks: Iterable[Task]
) -> list[Result]:
    """As `workers.map`, but once it raises, running tasks stop at their next `end_if_abandoned`."""
    failures: list[type] = []

    def watched(task: Task) -> Result:
        token = _failures.set(failures)
        try:
            return function(task)
        finally:
            _failures.reset(token)

    try:
        return workers.map(watched, tasks)
    except BaseException as failure:
        failures.append(type(failure))
        raise


def end_if_abandoned() -> None:
    """Raise if nobody waits for this thread's task any more."""
    if _failures.get(None):
        raise CancelledError
