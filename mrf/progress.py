"""The progress bar of long runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(
    description: str, total: float | None = None, unit: str = "it", show: bool | None = None
) -> tqdm[NoReturn]:
    """A bar on standard error that appears after two seconds, by default only on a terminal."""
    from tqdm import tqdm  # takes 20 ms, which short programs should not pay

    disable = None if show is None else not show
    return tqdm(desc=description, total=total, unit=unit, delay=2, leave=False, disable=disable)
