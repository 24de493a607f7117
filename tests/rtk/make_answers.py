"""Write RTK's answers for a tilted, offset short scan into a folder. The files beside this one were made so."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import rtk_peer as peer

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
z, y, x = np.ogrid[-62:63:4, -62:63:4, -62:63:4]
blobs = ((0.02, 5, -3, 0, 26), (0.03, -20, 15, 18, 11))
volume = sum(peak * np.exp(-(((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2) / r**2)) for peak, a, b, c, r in blobs)
volume = volume.astype(np.float32)

# Detector offsets, out-of-plane and in-plane angles, source offsets.
orbit = peer.orbit(10 + np.arange(36) * 6, 6, -9, 3, 1.5, 2, -3)
views = peer.project(volume, 4, orbit, (36, 40), 8)
image = peer.itk.image_from_array(views)
image.SetSpacing([8, 8, 1])
image.SetOrigin([-156, -140, 0])
peer.itk.imwrite(image, str(folder / "projections.mha"), compression=True)
writer = peer.rtk.ThreeDCircularProjectionGeometryXMLFileWriter.New()
writer.SetFilename(str(folder / "geometry.xml"))
writer.SetObject(orbit)
writer.WriteFile()
answers = {
    "volume": volume,
    "backprojection": peer.backproject(views, 8, orbit, np.zeros_like(volume), 4),
    "fdk": peer.fdk(views, 8, orbit, 32, 4),
}
np.savez_compressed(folder / "volumes.npz", **{name: values.astype(np.float16) for name, values in answers.items()})
