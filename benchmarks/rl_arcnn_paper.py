"""A run of RL-ARCNN in its paper's setting: the PSNR on test patients, and its course over the run's stages.

CLEAN holds the test patients' slices without metal, and one other patient's. OUT gets the examples and the plot.
"""

from pathlib import Path

import click
import matplotlib.pyplot as plt
import numpy as np

import markeras
from markeras.constants import HU_RANGE
from markeras.ct.commissioning.image_metrics import psnr
from markeras.ct.learning.scores import TISSUE_WINDOW_HU
from markeras.networks.rl_arcnn import UNIT_HU
from markeras.networks.store import find_model

RECIPE = "rl-arcnn-zhang-yu"
PAPERS_GAIN_DB, PAPERS_PIXELS = 38.09 - 25.38, 90_000 * 64 * 50**2


def own_output_db(model, examples):
    """Before and after, over the whole image, with the implant removed as the paper's network removes it."""
    network, scores = find_model(model).frozen(), []
    for example in examples:
        before = np.clip(example["artifact"], *HU_RANGE).astype(np.float32)
        after = before - UNIT_HU * np.asarray(network(before[None, ..., None] / UNIT_HU))[0, ..., 0]
        scores.append([psnr(hu, example["clean"].astype("f"), window_hu=TISSUE_WINDOW_HU) for hu in (before, after)])
    return np.mean(scores, 0)


@click.command(help=__doc__)
@click.argument("run", type=Path)
@click.argument("clean", type=Path)
@click.argument("out", type=Path)
@click.option("--test", multiple=True, required=True, help="A patient whom no model trained on. Repeat it for more.")
@click.option("--examples", default=50, show_default=True)
def main(run, clean, out, test, examples):
    data = {"examples": 1, "held_out_examples": examples, "validation": 0, "test": test, "pelvis_only": False}
    markeras.build_shards(clean, out / "records", RECIPE, settings={f"data.{name}": data[name] for name in data})
    training = find_model(run).recipe["training"]
    models = {step: run / f"stage-{number}.keras" for number, step in enumerate(training["stages"], 1)}
    models[training["steps"]] = run
    named = {f"step {step}": model for step, model in models.items()}
    scores = markeras.score_slices(out / "records", methods=("li", "nmar", "unet"), models=named, split="test")
    print(scores)
    before, after = own_output_db(run, markeras.read_examples(out / "records", "test"))
    print(f"The network's own output over the whole image: {before:.2f} dB to {after:.2f} dB")

    db = {name: figures["psnr_tissue_db"] for name, figures in scores.figures.items()}
    pixels = np.array(list(models)) * training["batch_size"] * training["patch_size"] ** 2
    _, axes = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
    axes.semilogx(pixels, [db[name] for name in named], "o-", label="Our RL-ARCNN")
    axes.plot(PAPERS_PIXELS, db["uncorrected"] + PAPERS_GAIN_DB, "k*", markersize=11, label="The paper's gain")
    for name, label, style in (("unet", "The default model", "--"), ("uncorrected", "Uncorrected", ":")):
        axes.axhline(db[name], color="grey", linestyle=style, label=label)
    axes.set(xlabel="Pixels trained on", ylabel="PSNR without the metal (dB)")
    axes.legend()
    plt.savefig(out / "rl-arcnn-psnr.png", dpi=110)


if __name__ == "__main__":
    main()
