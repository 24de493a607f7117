"""What `--model` takes."""

from pathlib import Path
from typing import Any

import click


class _Model(click.Path):
    """A model file, a training run's folder, or the name of a shipped model."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from markeras.networks.store import shipped_names

        return Path(value) if value in shipped_names() else super().convert(value, param, ctx)


MODEL = _Model(exists=True, path_type=Path)
