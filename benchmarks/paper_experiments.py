"""The RL-ARCNN paper's experiments in `pipelines/paper/`, shrunk to fit a CPU. Run it again to resume.

Every run has the same number of steps and of pixels in a batch. So that so short a run learns anything, it takes the
optimiser and the schedule of the shipped model, and draws its patches near the metal.
"""

from pathlib import Path

import click

import markeras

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
    shipped, runs = markeras.read_recipe("rl-arcnn").as_json()["training"], {}
    for path in sorted(PIPELINES.glob("paper/*.toml"), reverse=True):
        recipe = markeras.read_recipe(path)
        size, patients = recipe.training.patch_size, recipe.data.patients
        settings = {f"training.{name}": value for name, value in shipped.items()} | {
            "data.examples": round(recipe.data.examples * example_share),
            "data.held_out_examples": 8 if patients else 32,
            "data.test": test,
            "network.filters": filters,
            "network.patches": "near-metal",
            "training.steps": steps,
            "training.patch_size": size,
            "training.batch_size": batch_pixels // size**2,
            "training.patches_per_example": max(batch_pixels // size**2, 8),
            "training.learning_rate": 4e-3,
            "training.warmup_steps": steps // 20,
            "training.validate_every": steps,
            "training.precision": precision,
        }
        records = out / f"records-{patients or 'all'}"
        markeras.build_shards(clean, records, path, settings=settings)
        runs[path.stem] = markeras.train(path, records, out / path.stem, settings=settings).model
    print(markeras.score_slices(out / "records-all", methods=("li", "nmar", "unet"), models=runs, split="test"))


if __name__ == "__main__":
    main()
