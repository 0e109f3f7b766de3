"""The methods by name.

A method is a frozen dataclass of settings. It has a function for each question that it answers,
named as the question is, which takes a `Query` first. `Exact` shows them all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mrf.errors import ModelError
from mrf.inference.enumeration import Enumerate
from mrf.inference.exact import Exact

Method = Exact | Enumerate

METHODS: dict[str, Method] = {"exact": Exact(), "enumerate": Enumerate()}


def answerer(method: str | Method, question: str) -> Callable[..., Any]:
    """The function by which a method, or the method of that name, answers a question."""
    chosen = METHODS.get(method) if isinstance(method, str) else method
    if not isinstance(chosen, Method) or not hasattr(chosen, question):
        able = ", ".join(repr(name) for name, one in METHODS.items() if hasattr(one, question))
        raise ModelError(f"{method!r} is not a method for {question}; use one of {able}")
    function: Callable[..., Any] = getattr(chosen, question)
    return function
