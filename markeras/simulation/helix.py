"""How a slice is made of thin layers: a row of the detector sums a few, and the slice weights the rows that pass it.

In a helical scan the rows drift through the slice as the gantry turns, so their weights change from view to view.
That is what makes a windmill at the end of a marker.
"""

from dataclasses import dataclass

import numpy as np

from markeras.simulation.scanner import Scanner


@dataclass(frozen=True)
class Layers:
    """Evenly spaced planes, of which `per_row` lie in one row of the detector. Layer n lies at n * `step_mm`."""

    scanner: Scanner
    per_row: int

    @property
    def step_mm(self) -> float:
        return self.scanner.row_mm / self.per_row

    def of_slice(self, z_mm: float) -> range:
        """The layers that a slice at this height sees."""
        scanner = self.scanner
        reach_mm = scanner.slice_mm / 2 + scanner.row_mm * (1 + scanner.wobble) - self.step_mm / 2
        return range(
            int(np.floor((z_mm - reach_mm) / self.step_mm)) + 1, int(np.ceil((z_mm + reach_mm) / self.step_mm))
        )

    def rows(self, values: np.ndarray) -> np.ndarray:
        """The mean of the layers' `values` in a row, for each height that a row may have."""
        count = len(values) - self.per_row + 1
        return sum((values[at : at + count] for at in range(1, self.per_row)), values[:count]) / self.per_row

    def row_weights(self, z_mm: float, angles_rad: np.ndarray) -> np.ndarray:
        """[rows, views]: what each of the slice's `rows` counts in each view. Each view's sum is 1."""
        scanner, heights_mm = self.scanner, self.rows(np.array(self.of_slice(z_mm)) * self.step_mm)[:, None]
        # The table has moved on by the time that the next slice is scanned.
        turns = angles_rad / (2 * np.pi) + (
            z_mm / (scanner.rows_per_turn * scanner.row_mm) if scanner.rows_per_turn else 0
        )
        middle_mm = z_mm + scanner.wobble * scanner.row_mm * np.cos(2 * np.pi * turns)
        weights = np.clip(0.5 + (scanner.slice_mm / 2 - np.abs(heights_mm - middle_mm)) / scanner.row_mm, 0, 1)
        off_row = (
            (heights_mm - z_mm) / scanner.row_mm - angles_rad / (2 * np.pi) * scanner.rows_per_turn + 0.5
        ) % 1 - 0.5
        weights *= np.clip(1 - np.abs(off_row) * self.per_row, 1e-6, 1)
        return (weights / weights.sum(0)).astype(np.float32)

    def profile(self, z_mm: float) -> np.ndarray:
        """The slice's sensitivity to each of its layers, over a whole turn. The sum is 1."""
        rows = self.row_weights(z_mm, np.linspace(0, 2 * np.pi, 101, endpoint=False)).mean(1)
        return np.convolve(rows, np.full(self.per_row, 1 / self.per_row))
