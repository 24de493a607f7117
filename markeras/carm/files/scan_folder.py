"""A folder that holds one scan with its truth, simulated or measured. docs/c-arm.md lists what is in it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markeras.errors import InputError, blaming, check_version
from markeras.io.stacks import SUFFIXES

FORMAT_VERSION = 1
ABOUT = "scan.json"


@dataclass(frozen=True)
class ScanFolder:
    path: Path

    def find(self, name: str) -> Path | None:
        """The file or folder of that name, in any format that it may have."""
        candidates = (self.path / f"{name}{suffix}" for suffix in (*SUFFIXES, ".json", ".xml", ".txt", ""))
        return next((path for path in candidates if path.exists()), None)

    def require(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise InputError(f"{self.path}: the scan has no {name} file")

    @property
    def about(self) -> dict[str, Any]:
        path = self.path / ABOUT
        with blaming(path, "expected a JSON object"):
            about = {"patient": self.path.name} | (json.loads(path.read_bytes()) if path.exists() else {})
        check_version("scan", about.get("version", 1), FORMAT_VERSION, path)
        return about

    def write_about(self, about: dict[str, Any]) -> None:
        (self.path / ABOUT).write_text(json.dumps({"version": FORMAT_VERSION, **about}, indent=1))


def find_scans(root: Path, *, required: bool = True) -> list[ScanFolder]:
    """The scans at or under `root`, in the order of their paths."""
    folders = {
        path.parent
        for path in root.rglob("projections*")
        if path.stem == "projections" and not any(part.startswith(".") for part in path.relative_to(root).parts)
    }
    if required and not folders:
        raise InputError(f"{root}: no scan here; a scan is a folder with projections, and masks or without-metal")
    return [ScanFolder(folder) for folder in sorted(folders)]
