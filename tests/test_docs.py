"""The docs name only commands, options, recipes and pages that exist."""

import re
import shlex
from pathlib import Path

import click
import pytest

from markeras.cli import main
from markeras.training.recipe_files import find_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("markeras/networks/weights/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_parse_and_their_files_exist(page):
    text = page.read_text()
    for line in re.findall(
        r"^(?:\w+=\w+ )?markeras ([a-z-]+ .*)", "\n".join(re.findall(r"```sh(.*?)```", text, re.S)), re.M
    ):
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        values, left_over, _ = command.make_parser(click.Context(command)).parse_args(words)
        assert not left_over, line
        recipe = values.get("recipe")
        # A path such as mine.toml is the reader's own file.
        if isinstance(recipe, str) and not recipe.endswith(".toml"):
            assert find_recipe(recipe).is_file(), line
    for name in re.findall(r"(?:pipelines|benchmarks)/[\w/-]+\.(?:toml|py)", text):
        assert (ROOT / name).is_file(), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], anchor
