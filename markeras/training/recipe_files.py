"""Find a recipe's file by path or by name, and lay it over the recipes that it extends."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from markeras.errors import InputError, check_version
from markeras.settings import suggest

FORMAT_VERSION = 1
_FOLDER = "pipelines"
_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package. An editable install leaves it at the top of the repository.
SHIPPED = _PACKAGE / _FOLDER if (_PACKAGE / _FOLDER).is_dir() else _PACKAGE.parent / _FOLDER


def shipped_recipes() -> dict[str, Path]:
    return {path.relative_to(SHIPPED).with_suffix("").as_posix(): path for path in sorted(SHIPPED.rglob("*.toml"))}


def find_recipe(name: Path | str, folder: Path = Path()) -> Path:
    """The file of that name from `folder`, or else the shipped recipe NAME or pipelines/NAME.toml."""
    path, shipped, given = folder / name, shipped_recipes(), Path(name).as_posix()
    if path.exists() and not path.is_dir():
        return path
    for short, file in shipped.items():
        if given in (short, f"{_FOLDER}/{short}.toml"):
            return file
    beside = [Path(name).parent.joinpath(file.name).as_posix() for file in path.parent.glob("*.toml")]
    raise InputError(f"{name}: no such file or shipped recipe; {suggest(given, [*beside, *shipped], 'recipes')}")


def read_layers(path: Path) -> dict[Path, dict[str, Any]]:
    """The document in `path`, then that of the recipe which it extends, and so on."""
    layers: dict[Path, dict[str, Any]] = {}
    while True:
        with naming(str(path)):
            layers[path] = document = tomllib.loads(path.read_text("utf-8-sig"))
            check_version("recipe", document.pop("version", None), FORMAT_VERSION)
            if (base := document.pop("extends", None)) is None:
                return layers
            if not isinstance(base, str):
                raise InputError(f"extends must be the name or path of one recipe; got {base!r}")
        with naming(f"{path}: extends"):
            path = find_recipe(base, path.parent)
        if any(path.samefile(earlier) for earlier in layers):
            raise InputError(f"recipes extend each other in a cycle: {' extends '.join(map(str, [*layers, path]))}")


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged. Any other value, lists too, is replaced whole."""
    merged = dict(base)
    for name, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = overlay(base[name], value) if both_tables else value
    return merged


def nested(name: str, value: Any) -> dict[str, Any]:
    """The document that holds only the setting with this dotted name."""
    return reduce(lambda inner, key: {key: inner}, reversed(name.split(".")), value)


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the source of a recipe's fault before its cause."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: a recipe must be saved as UTF-8") from error
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{source}: {error}") from error
