"""The base of every settings dataclass. Flags, `--config` files and Python keywords all derive from those."""

import dataclasses
import difflib
import inspect
import os
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from extractors.errors import UserError

Other = TypeVar("Other", bound="Settings")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    def __init_subclass__(cls) -> None:
        """Joins the lines of each flag's description, which --help wraps to the terminal."""
        if cls.__doc__:
            cls.__doc__ = re.sub(
                r"(?m)(^    .*\n?)+", lambda m: f"    {' '.join(m[0].split())}\n", inspect.cleandoc(cls.__doc__)
            )

    def __post_init__(self) -> None:
        """Subclasses check their own fields here, after calling this."""

    def require_range(self, name: str, low: float, high: float = float("inf")) -> None:
        value = getattr(self, name)
        if value is not None and not low <= value <= high:
            allowed = f"at least {low}" if high == float("inf") else f"between {low} and {high}"
            raise UserError(f"{flag(name)} must be {allowed}, not {value}.")

    def changed(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}

    def to(self, kind: type[Other], base: Mapping[str, Any] | None = None, **overrides: Any) -> Other:
        """Other settings: `base`, under whichever of these were changed and apply there, under `overrides`."""
        names = {field.name for field in dataclasses.fields(kind)}
        options = {**(base or {}), **self.changed(), **overrides}
        return kind.from_options({name: value for name, value in options.items() if name in names})

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Settings from keyword arguments, checked as strictly as flags are. One value may stand for a list."""
        types = typing.get_type_hints(cls)
        values = {}
        for name, value in options.items():
            if name not in types:
                close = difflib.get_close_matches(name, types, n=1)
                raise UserError(f"There is no setting {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
            repeatable = typing.get_origin(types[name]) is tuple
            values[name] = [value] if repeatable and isinstance(value, str | os.PathLike) else value
        try:
            plain = msgspec.to_builtins(values, enc_hook=os.fspath)
            return msgspec.convert(plain, cls, dec_hook=lambda _, text: Path(text).expanduser())
        except (msgspec.ValidationError, TypeError) as error:
            raise UserError(f"A setting is not valid: {error}") from None
