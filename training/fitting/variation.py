"""Gives each training event a detector and an analysis of its own."""

from dataclasses import dataclass, replace

import numpy as np

from ttonnx.core.objects import MEDIUM_LEVEL, Objects
from ttonnx.methods.base import Spec
from ttonnx.training.recipe import Recipe
from ttonnx.truth.sample import BOTTOM, CHARM, Sample

# The share of jets that pass the loose, medium and tight points of today's CMS taggers
EFFICIENCIES = {BOTTOM: (0.95, 0.83, 0.68), CHARM: (0.52, 0.17, 0.03), 0: (0.11, 0.012, 0.001)}
_B_EFFICIENCY_RANGE = (0.60, 0.85)
_RAISED_CUTS = 0.3  # the share of events


@dataclass(frozen=True)
class Varied:
    """`sample`'s tags are all levels, with 0 or the medium level in events that have flags."""

    sample: Sample
    has_levels: np.ndarray
    cut: np.ndarray


def scaled(objects: Objects, pt_factor: np.ndarray, mass_factor: np.ndarray) -> Objects:
    if np.all(pt_factor == 1) and np.all(mass_factor == 1):
        return objects
    pt, mass = objects.jets["pt"] * pt_factor, objects.jets["mass"] * mass_factor
    return objects.with_scaled_jets(
        pt.astype(np.float32), mass.astype(np.float32), objects.jet_used
    )


def vary(
    sample: Sample, recipe: Recipe, spec: Spec, redraw: np.ndarray, rng: np.random.Generator | None
) -> Varied:
    """`redraw` is each event's chance of new tags.

    Without `rng`, events stay as they are, but for which of them show levels and which flags.
    """
    nominal, rng = rng is None, rng or np.random.default_rng(0)
    objects, size = sample.objects, len(sample)
    event = objects.jet_event
    cut = np.full(size, objects.jet_pt_cut, np.float32)
    if not nominal:
        scale = 1 + recipe.vary_scale * rng.triangular(-1, 0, 1, size)
        smear = recipe.vary_resolution * rng.random(size)[event] * rng.standard_normal(len(event))
        factor = scale[event] * np.exp(smear)
        heavier = np.exp(recipe.vary_mass * rng.triangular(-1, 0, 1, size))
        objects = scaled(objects, factor, factor * heavier[event])
        cut += recipe.vary_jet_pt * rng.random(size) * (rng.random(size) < _RAISED_CUTS)
        objects = replace(objects, jet_used=objects.jets["pt"] >= cut[event])
    tags, has_levels = _tags(objects, recipe, "btag_levels" in spec.inputs, redraw, rng, nominal)
    sample = replace(
        sample, objects=replace(objects, jets=objects.jets | {"tag": tags}, tag_levels=True)
    )
    if all(spec.topology.leptonic) and not nominal:
        sample = _with_charges_swapped(sample, rng.random(size) < 0.5)
    return Varied(sample, has_levels, cut)


def _tags(
    objects: Objects,
    recipe: Recipe,
    takes_levels: bool,
    redraw: np.ndarray,
    rng: np.random.Generator,
    nominal: bool,
) -> tuple[np.ndarray, np.ndarray]:
    size, event, flavour = len(objects), objects.jet_event, objects.jets["flavour"]
    tags = objects.jets["tag"] * np.float32(1 if objects.tag_levels else MEDIUM_LEVEL)
    redrawn = rng.random(size) < redraw
    has_levels = (redrawn | objects.tag_levels) & takes_levels & (rng.random(size) < 0.5)
    if nominal:
        redrawn &= has_levels & (not objects.tag_levels)
    else:
        shift, draw = recipe.vary_btag * rng.uniform(-1, 1, size)[event], rng.random(len(event))
        tags[draw < -shift] = 0
        # About one b jet in three is untagged, so twice the chance gives the same change upwards.
        tags[(draw < 2 * shift) & (flavour == BOTTOM) & (tags < MEDIUM_LEVEL)] = MEDIUM_LEVEL
    if redrawn.any():
        passing = np.zeros((3, BOTTOM + 1), np.float32)
        passing[:, list(EFFICIENCIES)] = np.transpose(list(EFFICIENCIES.values()))
        chance = passing[:, flavour]
        if not nominal:  # mostly near today's taggers, at times an older one
            low, high = _B_EFFICIENCY_RANGE
            efficiency = (high - (high - low) * rng.random(size) ** 3) / passing[1, BOTTOM]
            mistags = np.exp(rng.triangular(-0.5, 0, 0.5, size))
            chance *= np.where(flavour == BOTTOM, efficiency[event], mistags[event])
        tags = np.where(redrawn[event], (rng.random(len(event)) < chance).sum(axis=0), tags)
    flags = MEDIUM_LEVEL * (tags >= MEDIUM_LEVEL)
    return np.where(has_levels[event], tags, flags).astype(np.float32), has_levels


def _with_charges_swapped(sample: Sample, swap: np.ndarray) -> Sample:
    """With two leptons, the same event with top and antitop exchanged is as likely."""
    objects, mirror = sample.objects, sample.topology.mirror
    nearby = objects.jets["nearby"]
    nearby = np.where(swap[objects.jet_event], nearby >> 1 | (nearby & 1) << 1, nearby)
    return replace(
        sample,
        objects=replace(
            objects,
            jets=objects.jets | {"nearby": nearby},
            leptons={
                name: np.where(swap, pair[::-1], pair) for name, pair in objects.leptons.items()
            },
        ),
        partons={
            k: np.where(swap, sample.partons[mirror(k)], v) for k, v in sample.partons.items()
        },
    )
