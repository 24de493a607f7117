"""Score corrections of simulated slices, whose truth is known."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from markeras.constants import BLOOM_PIXELS, HU_RANGE, METAL_HU, NEAR_MM
from markeras.ct.commissioning.image_metrics import body_mask, psnr, rmse
from markeras.training.plan import Example

# A scanner's blur does not shrink with the pixels.
_BLOOM_MM = 1.4
# A soft-tissue window, such as a screen's 8 bits show.
TISSUE_WINDOW_HU = (-175.0, 275.0)


def scored_regions(clean: np.ndarray, metal: np.ndarray, pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """The body, and its part within NEAR_MM of the metal, both without the metal and its bloom."""
    distance = ndimage.distance_transform_edt(~metal) if metal.any() else np.full(metal.shape, np.inf)
    body = body_mask(clean) & (distance > max(BLOOM_PIXELS, _BLOOM_MM / pixel_mm))
    return body, body & (distance * pixel_mm <= NEAR_MM)


def score_slice(example: Example, images: Mapping[str, np.ndarray], pixel_mm: float) -> dict[str, dict[str, float]]:
    """The figures of each named correction of one example. PSNR is over the whole image, as in the RL-ARCNN paper."""
    clean, metal = example["clean"], example["share"] > 0
    body, near = scored_regions(clean, metal, pixel_mm)
    implant = (example["share"] >= max(example["share"].max() / 2, 1)) & (example["artifact"] >= METAL_HU)
    return {
        name: {
            "body_rmse_hu": rmse(hu, clean, body),
            "near_rmse_hu": rmse(hu, clean, near),
            "psnr_tissue_db": psnr(hu, clean, ~metal, window_hu=TISSUE_WINDOW_HU),
            "psnr_tissue_with_metal_db": psnr(hu, clean, window_hu=TISSUE_WINDOW_HU),
            "psnr_full_db": psnr(hu, clean, ~metal, window_hu=HU_RANGE),
            "psnr_full_with_metal_db": psnr(hu, clean, window_hu=HU_RANGE),
            "metal_kept": float((hu == example["artifact"])[implant].mean()) if implant.any() else 1.0,
        }
        for name, hu in images.items()
    }


def summarise(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """RMSE as the geometric mean over slices, PSNR as the mean, and the metal kept in the worst slice."""
    summary = {}
    for name in rows[0]:
        values = np.array([row[name] for row in rows])
        if name == "metal_kept":
            summary[name] = float(values.min())
        else:
            summary[name] = float(np.exp(np.log(values).mean()) if "rmse" in name else values.mean())
    return summary


def score_table(summaries: Mapping[str, Mapping[str, float]]) -> str:
    """A Markdown table, with the windows that its PSNRs need."""
    tissue, full = (f"PSNR {low:.0f}..{high:.0f} HU (with metal)" for low, high in (TISSUE_WINDOW_HU, HU_RANGE))
    lines = [f"| Method | Body RMSE | Near RMSE | {tissue} | {full} | Least metal kept |", "|---" * 6 + "|"]
    row = (
        "| {0} | {body_rmse_hu:.1f} | {near_rmse_hu:.0f} | {psnr_tissue_db:.2f} ({psnr_tissue_with_metal_db:.2f}) "
        "| {psnr_full_db:.2f} ({psnr_full_with_metal_db:.2f}) | {metal_kept:.0%} |"
    )
    return "\n".join(lines + [row.format(name, **summary) for name, summary in summaries.items()])
