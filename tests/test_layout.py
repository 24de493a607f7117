"""Imports point down the layout, and the two jobs never import each other."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "markeras"
# From the top down. Names on one line may not import each other.
LAYERS = [
    "__main__",
    "cli",
    "node",
    "serving",
    "learning scoring",
    "ct carm",
    "training",
    "networks",
    "simulation",
    "tomography",
    "io",
    "settings",
    "backend constants errors",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
MODULES = sorted(path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")


def imported_parts(source):
    """The parts of markeras that a module imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, _, inner in (name.partition(".") for name in names):
            if package == "markeras" and inner != "__version__":
                yield inner.partition(".")[0]


def wrong_imports(part, source):
    # A public name, or the package itself, stands above everything.
    return {other for other in imported_parts(source) if other != part and DEPTH.get(other, -1) <= DEPTH[part]}


def test_imports_point_down():
    parts = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in MODULES}
    assert not {path: wrong for path, part in parts.items() if (wrong := wrong_imports(part, path.read_text()))}


@pytest.mark.parametrize(
    ("part", "source", "wrong"),
    [
        ("ct", "def f():\n    from markeras.carm.api import segment", {"carm"}),
        ("io", "import markeras.ct.api", {"ct"}),
        ("training", "from markeras import reduce, __version__, io", {"reduce"}),
    ],
)
def test_a_wrong_import_is_found(part, source, wrong):
    assert wrong_imports(part, source) == wrong
