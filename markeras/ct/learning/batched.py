"""The network's inputs for all of a job's slices at once, under JAX. They never leave the accelerator."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import keras
import numpy as np
from jax import numpy as jnp

from markeras.backend import Frozen, Tensor
from markeras.ct.correction import guided
from markeras.ct.correction.neighbours import Context, Estimate, seen_slices
from markeras.ct.learning.features import stored
from markeras.ct.learning.scanned import Scanned
from markeras.networks.guided_unet import Inputs
from markeras.networks.store import ModelFile
from markeras.tomography.projectors import LANES
from markeras.training.plan import CHUNK

# The first network of each shape. It is compiled once, and lent the weights of those that follow it.
_COMPILED: dict[str, keras.Model] = {}


def batched_inputs(
    scanned: Scanned,
    prior: ModelFile | None,
    previews: int,
    names: Sequence[str],
    shape: Sequence[int],
    *,
    series: bool,
) -> dict[str, Tensor]:
    """What `SliceJob.examples` makes of the same slices, one at a time."""
    slices, picks = _repeated(scanned.slices, LANES), _repeated(scanned.picks, CHUNK)
    hu, pixel_mm = jnp.asarray(np.stack([one.hu for one in slices])), np.float32(slices[0].pixel_mm)
    guess = jnp.asarray(np.stack([np.zeros(one.hu.shape, bool) if one.guess is None else one.guess for one in slices]))
    corrected = np.array([one.guess is not None for one in slices])
    positions_mm = np.array([one.position_mm for one in scanned.slices])
    alone = not (prior and prior.settings["series"])
    seen = [seen_slices((positions_mm - one.position_mm).astype("f") * (not alone)) for one in slices]
    passes, context = [], None
    for _ in range(previews or any(pick.half for pick in picks)):
        passes.append(_inputs(hu, guess, pixel_mm, context, half=True, series=not alone if prior else series))
        if prior:
            own = _estimates(*_network(prior), passes[-1], hu, guess, corrected, first=context is None)
            context = _context(own, *map(np.stack, zip(*seen, strict=True)))
    passes.append(_inputs(hu, guess, pixel_mm, context, half=False, series=series))
    which = [pick.after(previews) if pick.half else len(passes) - 1 for pick in picks]
    places = [(one, pick.number, *(side.start for side in pick.window)) for one, pick in zip(which, picks, strict=True)]
    return _windows(passes, np.array(places), tuple(names), tuple(shape))


def _repeated(items: Sequence[Any], count: int) -> list[Any]:
    """Every job has as many, so that nothing compiles twice."""
    return [items[index % len(items)] for index in range(count)]


@lru_cache(maxsize=1)
def _network(model: ModelFile) -> tuple[keras.Model, list[Tensor]]:
    network = model.load()
    weights = [variable.value for variable in network.variables]
    return _COMPILED.setdefault(str([one.shape for one in weights]), network), weights


@partial(jax.jit, static_argnames=("half", "series"))
def _inputs(
    hu: Tensor, guess: Tensor, pixel_mm: Tensor, context: Context | None, *, half: bool, series: bool
) -> Inputs:
    one = partial(guided.pass_inputs, half=half, series=series)
    return jax.vmap(one, (0, 0, None, 0))(hu.astype("float32"), guess.astype("float32"), pixel_mm, context)


@partial(jax.jit, static_argnames=("network", "first"))
def _estimates(
    network: keras.Model, weights: Any, inputs: Inputs, hu: Tensor, guess: Tensor, corrected: Tensor, *, first: bool
) -> Estimate:
    with keras.StatelessScope(list(zip(network.variables, weights, strict=True))):
        found = jax.vmap(partial(guided.estimate_from, Frozen(network), first=first))(inputs, guess.astype("float32"))
    plain = guided.plain_estimate(hu.astype("float32"))
    return jax.tree.map(partial(jnp.where, corrected[:, None, None]), found, plain)


@jax.jit
def _context(own: Estimate, indices: Tensor, distance_mm: Tensor) -> Context:
    return Context(own, Estimate(*(images[indices] for images in own)), distance_mm.astype("float32"))


@partial(jax.jit, static_argnames=("names", "shape"))
def _windows(passes: list[Inputs], places: Tensor, names: Sequence[str], shape: Sequence[int]) -> dict[str, Tensor]:
    which, number, top, left = places.T[..., None, None]
    index = (number, top + jnp.arange(shape[0])[:, None], left + jnp.arange(shape[1]))

    def cut(name: str) -> Tensor:
        each = [getattr(inputs, name).at[index].get(mode="clip") for inputs in passes]
        return jnp.select([which == one for one in range(len(each))], each)

    return {name: stored(name, cut(name), jnp) for name in names}
