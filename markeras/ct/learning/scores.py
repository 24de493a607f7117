"""Score corrections of simulated slices, whose truth is known."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from markeras.constants import BLOOM_PIXELS, BONE_HU, HU_RANGE, METAL_HU, NEAR_MM
from markeras.ct.commissioning.image_metrics import body_mask, dice, psnr, rmse
from markeras.ct.correction.corrector import Corrected
from markeras.ct.correction.screen import FAINT_METAL_HU
from markeras.training.plan import Example

# A scanner's blur does not shrink with the pixels.
_BLOOM_MM = 1.4
# A soft-tissue window, such as a screen's 8 bits show.
TISSUE_WINDOW_HU = (-175.0, 275.0)
# Dice is fair only to metal that fills many pixels.
_LARGE_PIXELS = 100
# Metal that fills less of a pixel, or stands out less, cannot be told from its own streaks.
_LEAST_SHARE, _PLAIN_CONTRAST_HU = 0.1, 500
_TOUCHING = np.ones((3, 3))


def scored_regions(clean: np.ndarray, metal: np.ndarray, pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """The body, and its part within NEAR_MM of the metal, both without the metal and its bloom."""
    distance = ndimage.distance_transform_edt(~metal) if metal.any() else np.full(metal.shape, np.inf)
    body = body_mask(clean) & (distance > max(BLOOM_PIXELS, _BLOOM_MM / pixel_mm))
    return body, body & (distance * pixel_mm <= NEAR_MM)


def score_slice(example: Example, results: Mapping[str, Corrected], pixel_mm: float) -> dict[str, dict[str, float]]:
    """The figures of each named correction of one example. PSNR is over the whole image, as in the RL-ARCNN paper."""
    clean, share = example["clean"].astype(np.float32), example["share"] / 255
    before, metal = np.clip(example["artifact"], *HU_RANGE), share > 0
    body, near = scored_regions(clean, metal, pixel_mm)
    implant = (share >= share.max() / 2) & metal & (before >= METAL_HU)
    rows = {}
    for name, found in results.items():
        hu = np.clip(found.hu, *HU_RANGE)
        rows[name] = {
            "body_rmse_hu": rmse(hu, clean, body),
            "near_rmse_hu": rmse(hu, clean, near),
            "psnr_tissue_db": psnr(hu, clean, ~metal, window_hu=TISSUE_WINDOW_HU),
            "psnr_tissue_with_metal_db": psnr(hu, clean, window_hu=TISSUE_WINDOW_HU),
            "psnr_full_db": psnr(hu, clean, ~metal, window_hu=HU_RANGE),
            "psnr_full_with_metal_db": psnr(hu, clean, window_hu=HU_RANGE),
            "metal_kept": float((found.hu == example["artifact"])[implant].mean()) if implant.any() else 1.0,
            "false_objects": false_objects(hu, clean, example["distance"] <= BLOOM_PIXELS),
            "lost_objects": lost_objects(before, hu, clean, share),
            "metal_dice": dice(found.metal, share >= 0.5) if (share >= 0.5).sum() >= _LARGE_PIXELS else math.nan,
            "error_ratio": math.nan
            if found.error_hu is None or not body.any()
            else float(np.abs(hu - clean)[body].mean() / found.error_hu[body].mean()),
        }
    return rows


def false_objects(hu: np.ndarray, clean: np.ndarray, bloom: np.ndarray) -> int:
    """How many separate patches look like metal, and touch neither the metal's bloom nor bone."""
    patches, count = ndimage.label(hu >= FAINT_METAL_HU, _TOUCHING)
    return count - np.count_nonzero(np.unique(patches[bloom | (clean >= BONE_HU)]))


def lost_objects(before: np.ndarray, after: np.ndarray, clean: np.ndarray, share: np.ndarray) -> int:
    """How many pieces of metal stood out from the tissue, and have lost over half of that contrast."""
    pieces, _ = ndimage.label(share > 0, _TOUCHING)
    lost = 0
    for label, box in enumerate(ndimage.find_objects(pieces), 1):
        own = np.where(pieces[box] == label, share[box], 0)
        was, now = ((image[box] - clean[box])[own >= own.max() / 2].max() for image in (before, after))
        lost += own.max() >= _LEAST_SHARE and was >= _PLAIN_CONTRAST_HU and now < was / 2
    return int(lost)


def summarise(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """RMSE as the geometric mean over slices, the metal kept in the worst slice, objects in all, and else the mean."""
    summary = {}
    for name in rows[0]:
        values = np.array([row[name] for row in rows if not math.isnan(row[name])])
        if not values.size:
            summary[name] = math.nan
        elif "rmse" in name:
            summary[name] = float(np.exp(np.log(np.maximum(values, 1e-3)).mean()))
        else:
            summary[name] = float(
                values.min() if name == "metal_kept" else values.sum() if "objects" in name else values.mean()
            )
    return summary


def score_table(summaries: Mapping[str, Mapping[str, float]]) -> str:
    """A Markdown table, with the windows that its PSNRs need."""
    tissue, full = (f"PSNR {low:.0f}..{high:.0f} HU" for low, high in (TISSUE_WINDOW_HU, HU_RANGE))
    columns = {
        "Body RMSE": "{body_rmse_hu:.1f}",
        "Near RMSE": "{near_rmse_hu:.0f}",
        tissue: "{psnr_tissue_db:.2f}",
        f"{tissue}, with metal": "{psnr_tissue_with_metal_db:.2f}",
        full: "{psnr_full_db:.2f}",
        f"{full}, with metal": "{psnr_full_with_metal_db:.2f}",
        "Least metal kept": "{metal_kept:.0%}",
        "False objects": "{false_objects:.0f}",
        "Lost objects": "{lost_objects:.0f}",
        "Metal's Dice": "{metal_dice:.2f}",
        "Error over expected": "{error_ratio:.2f}",
    }
    rows = [["Method", *columns], ["---"] * (1 + len(columns))]
    for name, summary in summaries.items():
        rows.append([name, *(cell.format(**summary).replace("nan", "") for cell in columns.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
