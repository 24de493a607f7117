"""A site's own limits on the figures, and the verdict that they give."""

import math
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from markeras.ct.commissioning.listing import PIXEL_CHANGES, rounded
from markeras.errors import InputError, blaming, check_version
from markeras.io.paths import existing
from markeras.settings import parse_settings, suggest

FORMAT_VERSION = 1
# Enough to lose float32's last digits, which must not fail a figure that lies exactly on its limit.
_JUDGED_DIGITS = 6


@dataclass(frozen=True)
class Limit:
    """Both ends are within tolerance."""

    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise InputError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InputError(f"min is {self.min:g}, which is above max")

    def holds(self, value: float) -> bool:
        """Never for NaN."""
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


@dataclass(frozen=True)
class Tolerances:
    title: str = ""
    limits: dict[str, Limit] = field(default_factory=dict)
    changes: dict[str, float] = field(default_factory=dict)  # how far each may lie from the baseline's, either way

    def __post_init__(self) -> None:
        if not (self.limits or self.changes):
            raise InputError("no tolerance is given under [limits] or [changes]")
        for name, most in self.changes.items():
            if most < 0:
                raise InputError(f"changes.{name} must be at least 0; got {most:g}")


def read_tolerances(source: Path | str | Mapping[str, Any], figures: Collection[str]) -> Tolerances:
    """From a TOML file or its tables. A name that is not among `figures` is a mistake, and not a failure."""
    if isinstance(source, Mapping):
        name, document = "tolerances", {"version": FORMAT_VERSION, **source}
    else:
        name, path = str(source), existing(source)
        with blaming(path, "not TOML saved as UTF-8"):
            document = tomllib.loads(path.read_text("utf-8-sig"))
    try:
        check_version("tolerances", document.pop("version", None), FORMAT_VERSION)
        tolerances = parse_settings(Tolerances, document)
        for given, known in ((tolerances.limits, figures), (tolerances.changes, [*PIXEL_CHANGES, *figures])):
            if unknown := [figure for figure in given if figure not in known]:
                raise InputError(
                    f"unknown figure {unknown[0]!r}: {suggest(unknown[0], known, 'figures')} "
                    "(a region or an implant of your own needs its --region or --implant)"
                )
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    return tolerances


def judge(tolerances: Tolerances, figures: Mapping[str, float], changes: Mapping[str, float]) -> dict[str, Any]:
    """A check for each tolerance. A figure that is missing or NaN was not measured, and does not pass."""
    checks = [_check(name, "value", figures, limit) for name, limit in tolerances.limits.items()]
    for name, most in tolerances.changes.items():
        checks.append(_check(name, "change", changes, Limit(None if name in PIXEL_CHANGES else 0 - most, most)))
    return {"passed": all(one["result"] == "pass" for one in checks), "title": tolerances.title, "checks": checks}


def _check(name: str, kind: str, values: Mapping[str, float], limit: Limit) -> dict[str, Any]:
    value = values.get(name, math.nan)
    exact = value if isinstance(value, int) else float(f"{value:.{_JUDGED_DIGITS}g}")
    result = "pass" if limit.holds(exact) else "not measured" if math.isnan(exact) else "fail"
    # More digits where fewer would put the figure on the other side of its limit.
    short = rounded(exact, name)
    shown = short if limit.holds(short) == limit.holds(exact) else exact
    return {"figure": name, "kind": kind, "value": shown, "min": limit.min, "max": limit.max, "result": result}
