import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from markeras.errors import InputError
from markeras.learning import read_recipe
from markeras.settings import as_table, parse_settings, require_range

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Stage:
    steps: int
    rate: float = 1.0

    def __post_init__(self):
        require_range(self, 1, 1e6, "steps")


@dataclass(frozen=True)
class Course:
    stages: tuple[Stage, ...] = ()
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    last: Stage | None = None
    held_out: float | tuple[str, ...] = 0.0


def test_nested_settings_convert_and_read_back():
    course = parse_settings(Course, {"stages": [{"steps": 2e4, "rate": 2}], "groups": {"a": ["b"]}, "held_out": 1})
    assert course == Course((Stage(20_000, 2.0),), {"a": ("b",)}, None, 1.0)
    stored = '{"stages": [{"steps": 20000, "rate": 2.0}], "groups": {"a": ["b"]}, "last": null, "held_out": 1.0}'
    assert json.dumps(as_table(course)) == stored and as_table(course) == json.loads(stored)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"stages": [{"step": 1}]}, "unknown setting 'step' in stages[0]: did you mean 'steps'?"),
        ({"last": {"steps": 1, "x": 1}}, "unknown setting 'x' in last: the settings are steps, rate"),
        ({"stages": [{"steps": 1}, {}]}, "stages[1].steps is missing"),
        ({"stages": [{"steps": 0}]}, "stages[0]: steps must be from 1 to 1e+06; got 0"),
        ({"stages": [{"steps": True}]}, "stages[0].steps must be a valid integer; got True"),
        ({"stages": [{"steps": 1.5}]}, "stages[0].steps must be a valid integer; got 1.5"),
        ({"last": {"steps": 1, "rate": float("inf")}}, "last.rate must be a finite number; got inf"),
        ({"groups": {"a": "b"}}, "groups.a must be a valid array; got 'b'"),
        ({"held_out": "P1"}, "held_out must be a valid number or be a valid array; got 'P1'"),
    ],
)
def test_a_bad_setting_is_named(table, message):
    with pytest.raises(InputError) as raised:
        parse_settings(Course, table)
    assert str(raised.value) == message


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"version = 1\n{text}")

    return write


def test_a_shipped_recipe_is_found_from_any_folder_unless_the_user_has_that_file(write):
    Path("fine-tune").mkdir()
    shipped = read_recipe(ROOT / "pipelines/fine-tune.toml").as_json()
    assert read_recipe("fine-tune").as_json() == read_recipe("pipelines/fine-tune.toml").as_json() == shipped
    write("pipelines/fine-tune.toml", 'extends = "fine-tune"\n[training]\nsteps = 7')
    assert read_recipe("pipelines/fine-tune.toml").training.steps == 7
    with pytest.raises(InputError, match="no such file or shipped recipe; did you mean 'paper/residual-50'"):
        read_recipe("residual-50")


def test_a_recipe_lies_over_its_bases_and_under_the_overrides(write):
    write("own/base.toml", 'extends = "paper/ordinary-25"\n[data]\nimplants = ["hip"]\n[training]\nsteps = 5\nseed = 1')
    write("own/top.toml", 'extends = "base.toml"\n[training]\nsteps = 6\nbatch_size = 3')
    recipe = read_recipe("own/top.toml", {"training.batch_size": 2})
    assert (recipe.task.learning, recipe.data.implants, recipe.data.examples) == ("ordinary", ("hip",), 450)
    assert (recipe.training.steps, recipe.training.seed, recipe.training.batch_size) == (6, 1, 2)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ('extends = "b.toml"', 'extends = "a.toml"', "cycle: a.toml extends b.toml extends a.toml"),
        ('extends = "a.toml"', "", "cycle: a.toml extends a.toml"),
        ('extends = "b.toml"', 'extends = "gone.toml"', "^b.toml: extends: gone.toml: no such file or shipped"),
        ('extends = ["b.toml"]', "", "^a.toml: extends must be the name or path of one recipe"),
        ('extends = "b.toml"', "task = unet", "^b.toml: Invalid value"),
        ('extends = "b.toml"', 'task = "unet"\n[data]\nsed = 1', "^a.toml with b.toml: unknown setting 'sed'"),
    ],
)
def test_a_bad_base_is_named(first, second, words, write):
    write("a.toml", first)
    write("b.toml", second)
    with pytest.raises(InputError, match=words):
        read_recipe("a.toml")


def test_later_stages_change_the_data_in_order_and_their_mistakes_are_found_at_once():
    recipe = read_recipe(
        "fine-tune", {"training.data_from.100.kvp": 80, "training.data_from.20": {"kvp": 100, "seed": 5}}
    )
    assert [(data.kvp, data.seed) for data in map(recipe.data_at, (19, 20, 100))] == [(0, 0), (100, 5), (80, 5)]
    with pytest.raises(InputError, match="did you mean 'simulation'"):
        read_recipe("unet", {"training.data_from.48000.simulaton": "harsh"})
    with pytest.raises(InputError, match=r"data_from\.late"):
        read_recipe("unet", {"training.data_from.late.seed": 1})


def test_train_takes_a_name_and_overrides(shards, tmp_path, run_command):
    settings = "network.depth=2 network.filters=2 training.steps=2 training.batch_size=2 training.validation_batches=1"
    options = [f"--set={one}" for one in (*settings.split(), "network.learning=ordinary")]
    assert "Trained for 2 steps" in run_command("train", "paper/residual-25", shards, tmp_path, *options)
    with zipfile.ZipFile(tmp_path / "model.keras") as model:
        assert json.loads(model.read("markeras.json"))["settings"]["learning"] == "ordinary"


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ('--set data.validation=["P9"]', 1, "validation patient 'P9' is not in the data"),
        ("--recipe paper/residual-20-patients --set data.patients=9", 1, "patients is 9"),
        ("--recipe fine-tune --set data.exampels=9", 1, "overridden data.exampels: unknown setting 'exampels': did"),
        ("--recipe fine-tune --set examples=9", 1, "unknown entry 'examples'"),
        ("--recipe segment-128", 1, "does not train on slices"),
        ("--set training.steps=9", 1, "without a recipe, only the settings data.NAME"),
        ("--set data.seed", 2, "expected TABLE.NAME=VALUE"),
    ],
)
def test_a_build_takes_a_name_and_overrides(options, status, words, clean_patients, tmp_path, run_command):
    assert words in run_command("build-tfrecords", "slices", clean_patients, tmp_path, *options.split(), status=status)


def test_the_built_package_holds_every_module_and_finds_every_recipe(tmp_path):
    for name in ("markeras", "pipelines"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.keras"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-c", "import setuptools; setuptools.setup()", "-q", "build_py", "--build-lib", "site"]
    subprocess.run(build, cwd=tmp_path, check=True)
    site = tmp_path / "site"
    assert all((site / path.relative_to(ROOT)).is_file() for path in ROOT.glob("markeras/**/*.py"))
    listing = "from markeras.training.recipe_files import shipped_recipes as all; print(*all().values(), sep='\\n')"
    found = subprocess.check_output([sys.executable, "-c", listing], cwd=site, text=True).splitlines()
    assert found == [
        str(site / "markeras" / path.relative_to(ROOT)) for path in sorted(ROOT.glob("pipelines/**/*.toml"))
    ]
