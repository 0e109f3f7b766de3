"""Tables and JSON for the commands to print."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import click

from mrf.display import text_table


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns. Control characters in a cell are escaped."""
    click.echo(text_table(rows))


def print_json(data: object) -> None:
    """Print strict JSON, in which an infinite number is null."""
    click.echo(json.dumps(_finite(data), ensure_ascii=False, allow_nan=False, default=str))


def _finite(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(item) for item in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
