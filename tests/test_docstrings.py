"""Every public function documents its parameters, and has an example that runs."""

import doctest
import inspect
import pkgutil
import re
import shutil

import numpy as np
import pytest

import markeras

# The public names that are not at the top level.
INNER = (
    "simulation.phantoms.pelvis",
    "simulation.scanner.Scanner",
    "tomography.beam.Beam",
    "tomography.projectors.backproject",
    "tomography.projectors.fbp",
    "tomography.projectors.project",
)
# The folders that an example may take as given, and the fixtures that make them.
FOLDERS = {"clean": "clean_patients", "records": "shards"}


def public():
    """Each public function and class, and each public method of those classes."""
    for name in (*markeras.__all__, *INNER):
        thing = pkgutil.resolve_name(f"markeras.{name}")
        if inspect.isclass(thing) and issubclass(thing, Exception):
            continue
        yield pytest.param(thing, id=name)
        for member in vars(thing) if inspect.isclass(thing) else ():
            method = getattr(thing, member)
            if not member.startswith("_") and (inspect.isfunction(method) or inspect.ismethod(method)):
                yield pytest.param(method, id=f"{name}.{member}")


def documented_parameters(thing):
    """The names in the Parameters section that have a type and a description."""
    section = inspect.getdoc(thing).partition("\nParameters\n----------\n")[2].partition("\n\n")[0]
    return [name for names in re.findall(r"^(\w[\w, ]*) : .+\n    \S", section, re.M) for name in names.split(", ")]


@pytest.mark.parametrize("thing", list(public()))
def test_each_parameter_is_documented_and_the_example_runs(thing, request, tmp_path, monkeypatch):
    assert inspect.getdoc(thing)
    assert documented_parameters(thing) == [name for name in inspect.signature(thing).parameters if name != "self"]
    text = inspect.getdoc(thing).partition("\nExamples\n--------\n")[2]
    test = doctest.DocTestParser().get_doctest(text, {"markeras": markeras, "np": np}, thing.__name__, None, 0)
    assert any(re.search(rf"\b{thing.__name__}\(", example.source) for example in test.examples)
    assert any(example.want for example in test.examples)
    for folder, fixture in FOLDERS.items():
        if f"The folder `{folder}`" in text:
            shutil.copytree(request.getfixturevalue(fixture), tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    assert not doctest.DocTestRunner(verbose=False).run(test).failed
