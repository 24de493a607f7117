"""Tables from a recipe to frozen dataclasses, with errors that name the setting."""

import dataclasses
import difflib
import json
import math
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from markeras.errors import InputError


def parse_settings[Settings](kind: type[Settings], table: Mapping[str, Any]) -> Settings:
    """`kind` from a table. Its fields may be dataclasses, and tuples or dictionaries of them, to any depth."""
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    # Only a type that is no dataclass takes a configuration, which it hands down.
    wrapped: Any = tuple[kind]  # type: ignore[valid-type]
    adapter = TypeAdapter(wrapped, config=ConfigDict(strict=True, extra="forbid", allow_inf_nan=False))
    # As JSON, a list is strictly a tuple and a table a dataclass, and still no text is a number.
    document = json.loads(json.dumps([dict(table)], default=str), parse_float=_whole_as_int)
    try:
        return adapter.validate_json(json.dumps(document))[0]
    except ValidationError as error:
        raise InputError(_describe(kind, error.errors())) from None


def require_range(settings: Any, least: float, most: float, *names: str) -> None:
    """Refuse numbers, alone or in tuples, that lie outside least..most."""
    for name in names:
        value = getattr(settings, name)
        numbers = [item for item in (value if isinstance(value, tuple) else (value,)) if not isinstance(item, str)]
        if not all(least <= number <= most for number in numbers):
            limits = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            raise InputError(f"{name} must be {limits}; got {value}")


def as_table(settings: Any) -> dict[str, Any]:
    """The settings as they read back from JSON."""
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def suggest(name: str, known: Iterable[str], what: str) -> str:
    """Advice on a name that is not among the `known` ones: the nearest, or else all of them."""
    names = list(known)
    near = difflib.get_close_matches(name, names, 1)
    return f"did you mean {near[0]!r}?" if near else f"the {what} are {', '.join(names)}"


def _whole_as_int(text: str) -> float:
    """So that `steps = 2e4` counts. A float's field turns it back."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _describe(kind: type, errors: Sequence[Any]) -> str:
    # A misspelt name comes first, because it also makes the right one missing.
    error = min(errors, key=lambda error: error["type"] != "unexpected_keyword_argument")
    name, hint = _follow(kind, error["loc"][1:])
    if error["type"] == "unexpected_keyword_argument":
        given, known = error["loc"][-1], (field.name for field in dataclasses.fields(hint))
        return f"unknown setting {given!r}{name and f' in {name}'}: {suggest(given, known, 'settings')}"
    if error["type"] == "value_error":
        return f"{name and f'{name}: '}{error['ctx']['error']}"
    if error["type"] == "missing":
        return f"{name} is missing"
    # A union has an error for each of its members.
    same = [other for other in errors if _follow(kind, other["loc"][1:])[0] == name]
    wanted = dict.fromkeys(other["msg"].partition(" should ")[2] or other["msg"] for other in same)
    return f"{name} must {' or '.join(wanted)}; got {error['input']!r}"


def _follow(hint: Any, location: Sequence[str | int]) -> tuple[str, Any]:
    """The name, such as stages[1].steps, and the type of the last setting that exists on the way to `location`."""
    name = ""
    for step in location:
        members = [member for member in typing.get_args(hint) if member not in (..., type(None))]
        if type(None) in typing.get_args(hint) and len(members) == 1:
            hint, members = members[0], list(typing.get_args(members[0]))
        if dataclasses.is_dataclass(hint) and step in [field.name for field in dataclasses.fields(hint)]:
            name, hint = f"{name}.{step}", typing.get_type_hints(hint)[str(step)]
        elif typing.get_origin(hint) is tuple:
            name, hint = f"{name}[{step}]", members[0]
        elif typing.get_origin(hint) in (dict, Mapping):
            name, hint = f"{name}.{step}", members[1]
        else:
            break
    return name.removeprefix("."), hint
