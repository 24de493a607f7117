"""The CT numbers and distances that the whole project agrees on."""

AIR_HU = -1000.0
# The 12-bit scale, to which most scanners clip.
HU_RANGE = (-1024.0, 3071.0)
# Halfway from air to water, where the skin's edge lies.
BODY_HU = -500.0
# Above soft tissue, also when that holds contrast.
BONE_HU = 300.0
# Below every scanner's ceiling (some saturate at 2976 HU), and above all bone but enamel.
METAL_HU = 2500.0

# Metal looks this much larger than it is, so errors in the tissue are measured beyond that.
BLOOM_PIXELS = 2
# Tissue this close to metal is scored on its own as well.
NEAR_MM = 20.0
