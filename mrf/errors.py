"""The root error, its kinds, and the one warning."""

from __future__ import annotations


class MRFError(Exception):
    """The base of every error that `mrf` raises on purpose."""


class ModelError(MRFError, ValueError):
    """A model, or a question put to it, is not valid."""


class FormatError(MRFError, ValueError):
    """A file cannot be read or written in its format."""

    @classmethod
    def at(cls, file: object, line: int | None, cause: str) -> FormatError:
        """The error for `cause` on a line of a file, or in the file as a whole."""
        return cls(f"{file}: {cause}" if line is None else f"{file}, line {line}: {cause}")


class ZeroProbabilityError(MRFError):
    """No assignment that agrees with the evidence has a positive weight."""

    def __init__(
        self, message: str = "every assignment that agrees with the evidence has weight zero"
    ) -> None:
        super().__init__(message)


class IntractableError(MRFError):
    """The exact answer would cost more than is allowed."""


class ConvergenceWarning(UserWarning):
    """An iterative method stopped before it converged."""
