"""The option that overrides a recipe's settings."""

import tomllib
from typing import Any

import click


def _settings(context: click.Context, option: click.Parameter, assignments: tuple[str, ...]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise click.BadParameter(f"expected TABLE.NAME=VALUE, such as training.steps=500; got {assignment!r}")
        try:
            settings[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            # The shell has taken the quotes off a word or a path.
            settings[name] = text
    return settings


set_option = click.option(
    "--set",
    "settings",
    metavar="TABLE.NAME=VALUE",
    multiple=True,
    callback=_settings,
    help="Override a setting of the recipe, such as training.steps=500 or data.matrix=256. Repeat it for more.",
)
