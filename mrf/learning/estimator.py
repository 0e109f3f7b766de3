"""What scikit-learn asks of an estimator, for a dataclass of settings. It needs no scikit-learn."""

from __future__ import annotations

from dataclasses import Field, fields
from importlib import import_module
from typing import Any, ClassVar, Self

from mrf.errors import ModelError


class Estimator:
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        if unknown := params.keys() - self.get_params().keys():
            raise ModelError(f"{type(self).__name__} has no parameter {min(unknown)!r}")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = import_module("sklearn.utils")  # only scikit-learn calls this
        return tags.Tags(estimator_type=None, target_tags=tags.TargetTags(required=True))
