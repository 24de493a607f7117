"""The manifest of a folder of shards: what they hold, and how they were made."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from markeras.errors import InputError, blaming, check_version
from markeras.io.atomic import whole_file
from markeras.training.plan import Plan

FORMAT_VERSION = 2
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    """Each of `shards` has a `name`, a `split` and a `patient`. A build is `complete` once all of them are written."""

    kind: str
    features: dict[str, str]
    settings: dict[str, Any]
    shards: list[dict[str, str]]
    complete: bool = False
    version: int = FORMAT_VERSION

    @classmethod
    def of(cls, plan: Plan) -> "Manifest":
        shards = [
            {"name": f"{job.split}-{index:05d}.tfrecord", "split": job.split, "patient": job.patient}
            for index, job in enumerate(plan.jobs)
        ]
        return cls(plan.kind, plan.features, json.loads(json.dumps(plan.settings)), shards)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.exists():
            raise InputError(f"{folder}: no {MANIFEST}; make shards with `markeras build-tfrecords`")
        with blaming(path, "not a manifest of markeras shards"):
            fields = json.loads(path.read_bytes())
            check_version("shard", fields["version"], FORMAT_VERSION, path)
            return cls(**fields)

    @classmethod
    def gather(cls, folder: Path) -> "Manifest | None":
        """The manifest of a folder of shards, or the union of those of its subfolders, or None if there are none."""
        if (folder / MANIFEST).exists():
            return cls.read(folder)
        parts = {path.parent.name: cls.read(path.parent) for path in sorted(folder.glob(f"*/{MANIFEST}"))}
        if not parts:
            return None
        first = next(iter(parts.values()))
        # Builds by different releases train together on the features that all of them have.
        features = {
            name: kind for name, kind in first.features.items() if all(name in p.features for p in parts.values())
        }
        if any(part.kind != first.kind for part in parts.values()):
            raise InputError(f"{folder}: its folders hold different kinds of shards")
        shards = [shard | {"name": f"{name}/{shard['name']}"} for name, part in parts.items() for shard in part.shards]
        splits: dict[str, str] = {}
        for shard in shards:
            if splits.setdefault(shard["patient"], shard["split"]) != shard["split"]:
                raise InputError(f"{folder}: patient {shard['patient']!r} is in two splits; name the held-out patients")
        settings = {name: part.settings for name, part in parts.items()}
        return cls(first.kind, features, settings, shards, all(part.complete for part in parts.values()))

    def write(self, folder: Path) -> None:
        with whole_file(folder / MANIFEST, durable=True) as partial:
            partial.write_text(json.dumps(asdict(self), indent=1))

    def paths(self, folder: Path, split: str) -> list[Path]:
        if not self.complete:
            raise InputError(f"{folder}: the build did not finish; run the same `build-tfrecords` command again")
        paths = [folder / shard["name"] for shard in self.shards if shard["split"] == split]
        if missing := [path for path in paths if not path.is_file()]:
            raise InputError(f"{missing[0]}: the shard is missing; run the same `build-tfrecords` command again")
        return paths
