"""The base class of flowwarp's settings. A field that has a docstring can become a flag."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import pydantic


def describe_faults(error: pydantic.ValidationError) -> str:
    """Puts the first few faults on one line, each after the name of its field."""
    faults = []
    for fault in error.errors()[:3]:
        field = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in fault["loc"])[1:]
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            message = "there is no such field"
        elif message == fault["msg"] and isinstance(fault["input"], str | int | float):
            message += f", got {repr(fault['input'])[:40]}"
        faults.append(message if message.startswith(field) else f"{field}: {message}")
    return "; ".join(faults)


class Settings(pydantic.BaseModel):
    """Values that are checked when they are made and never change. Text is parsed, too."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise ValueError(describe_faults(error).replace(": Input should", " must")) from None

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """Takes this class's fields from `values`, such as a function's arguments, unless None."""
        return cls(
            **{name: values[name] for name in cls.model_fields if values.get(name) is not None}
        )

    def but(self, **changes: Any) -> Self:
        return type(self)(**dict(self) | changes)


def take(flags: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Removes those of the named keywords that are there, and returns them."""
    return {name: flags.pop(name) for name in names if name in flags}
