"""The RL-ARCNN paper's experiments in `pipelines/paper/`, shrunk to fit a CPU. Run it again to resume.

Every run has the same number of steps and of pixels in a batch. So that so short a run learns anything, it takes the
optimiser and the schedule of the shipped model, and draws its patches near the metal.
"""

from dataclasses import replace
from pathlib import Path

import click

from markeras.ct.correction.corrector import Corrector
from markeras.ct.learning.evaluate import score_slices
from markeras.ct.learning.scores import score_table
from markeras.learning import read_recipe
from markeras.training.loop import train
from markeras.training.records.shards import build_shards

PIPELINES = Path(__file__).parents[1] / "pipelines"


@click.command(help=__doc__)
@click.argument("clean", type=Path)
@click.argument("out", type=Path)
@click.option("--test", multiple=True, required=True, help="A patient to score on. Repeat it for more.")
@click.option("--steps", default=800, show_default=True)
@click.option("--batch-pixels", default=20_000, show_default=True)
@click.option("--filters", default=32, show_default=True)
@click.option("--example-share", default=0.2, show_default=True)
@click.option("--precision", default="mixed_bfloat16", show_default=True)
def main(clean, out, test, steps, batch_pixels, filters, example_share, precision):
    correctors = {name: Corrector(name) for name in ("li", "nmar", "unet")}
    for path in sorted(PIPELINES.glob("paper/*.toml"), reverse=True):
        recipe = read_recipe(path)
        examples = round(recipe.data.examples * example_share)
        data = replace(recipe.data, examples=examples, held_out_examples=8 if recipe.data.patients else 32, test=test)
        records = out / f"records-{data.patients or 'all'}"
        build_shards(recipe.task.plan(clean, data), records)
        size = recipe.training.patch_size
        training = replace(
            read_recipe(PIPELINES / "rl-arcnn.toml").training,
            steps=steps,
            patch_size=size,
            batch_size=batch_pixels // size**2,
            patches_per_example=max(batch_pixels // size**2, 8),
            learning_rate=4e-3,
            warmup_steps=steps // 20,
            validate_every=steps,
            precision=precision,
        )
        task = replace(recipe.task, filters=filters, patches="near-metal")
        train(replace(recipe, task=task, data=data, training=training), records, out / path.stem)
        correctors[path.stem] = Corrector("rl-arcnn", out / path.stem)
    print(score_table(score_slices(out / "records-all", "test", correctors)[0]))


if __name__ == "__main__":
    main()
