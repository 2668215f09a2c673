"""An event in its own frame, and the features of its jets that every channel shares."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ttonnx.core.assignments import MAX_JETS
from ttonnx.core.kinematics import Tensor, along_beam
from ttonnx.core.objects import LEPTON_FIELDS, VECTOR_FIELDS
from ttonnx.methods.base import Spec
from ttonnx.training.networks.base import Tensors
from ttonnx.training.networks.frames import Frame, lepton_frame
from ttonnx.training.networks.groups import Batch, sum_of_jets
from ttonnx.training.networks.tensors import clip, constant, cut, event_channels, flat, join, sign

_CUT_RANGE = (20.0, 60.0)  # beyond what it learned, the nearest cut is the best guess
# An empty slot has no momentum; these keep the ratios to its pT and energy in their usual range.
_EMPTY_SLOT_PT, _EMPTY_SLOT_MASS = 25.0, 0.1


@dataclass(frozen=True)
class Scene:
    batch: Batch
    frame: Frame
    pt: Tensor
    eta: Tensor
    vectors: Tensor
    place: Tensor  # √pT, η, cos φ, sin φ
    tag: Tensor
    lightness: Tensor  # mass / pT
    softness: Tensor  # 1 / pT
    optional: Tensors  # the jet features that a recipe adds
    conditions: Tensors  # the event features that it adds
    leptons: list[dict[str, Tensor]]  # each with pt, eta and vector
    met: Tensors  # pt, x and y


def scene_of(inputs: Tensors, spec: Spec) -> Scene:
    topology = spec.topology
    batch = Batch(inputs["jets"], len(topology.roles))
    fields, optional, conditions = batch.fields(), {}, {}
    if has_gaps := spec.jets.fewest < len(topology.roles):
        present = 1 - tf.minimum(batch.emptiness, 1.0)
        fields *= present
    sizes = (*[1] * len(VECTOR_FIELDS), 1, *[len(spec.features)] * bool(spec.features))
    pt, eta, phi, mass, tag, *features = cut(fields, *sizes)
    if features:
        optional["features"] = features[0]

    leptons, met = [], {}
    if topology.leptons:
        *rows, met_pt, met_phi = cut(
            event_channels(*(inputs[k] for k in (*topology.leptons, "met")))
        )
        given = [
            dict(zip(LEPTON_FIELDS, rows[i : i + 3], strict=True)) for i in range(0, len(rows), 3)
        ]
        azimuth = given[0]["phi"]
        phi, met_phi = phi - azimuth, met_phi - azimuth
        cos, sin, met_y = tf.cos(phi), tf.sin(phi), met_pt * tf.sin(met_phi)
        if has_gaps:
            cos, sin = cos * present, sin * present
        sums = cut(sum_of_jets(join(sin, eta), batch))
        frame = lepton_frame(given[0]["eta"], azimuth, met_y, *sums)
        sin, eta = sin * frame.y_sign, eta * frame.z_sign
        met = {"pt": met_pt, "x": met_pt * tf.cos(met_phi), "y": met_y * frame.y_sign}
        zero = 0 * met_pt
        leptons = [
            _lepton(each, frame, None if each is given[0] else azimuth, zero) for each in given
        ]
    else:
        frame = _jet_frame(pt, eta, phi, batch)
        cos, sin, eta = frame.from_detector(tf.cos(phi), tf.sin(phi), eta)
        zero = 0 * frame.cos

    if "btag_levels" in spec.inputs:
        # With flags, all three points are the flag.
        levels = flat(inputs["btag_levels"], 1)
        passed = clip(tag - constant(1, 0, 2) * levels, 0.0, 1.0)
        tag, optional["loose_and_tight"] = cut(passed, 1, 2)
        conditions["levels"] = zero + levels
    if "jet_pt_cut" in spec.inputs:
        conditions["cut"] = zero + clip(flat(inputs["jet_pt_cut"], 1), *_CUT_RANGE)
    divisor = pt
    if has_gaps:
        divisor, mass = pt + _EMPTY_SLOT_PT * (1 - present), mass + _EMPTY_SLOT_MASS * (1 - present)
        optional["emptiness"] = 0 * pt + batch.emptiness
        gaps = np.maximum(len(topology.roles) - np.arange(MAX_JETS + 1), 0).astype(np.float32)
        conditions["gaps"] = zero + batch.by_multiplicity(gaps)
    direction, softness = join(cos, sin), tf.math.reciprocal(divisor)
    return Scene(
        batch,
        frame,
        pt,
        eta,
        vectors=join(pt * direction, *along_beam(pt, eta, mass, tf.math)),
        place=join(tf.sqrt(pt), eta, direction),
        tag=tag,
        lightness=mass * softness,
        softness=softness,
        optional=optional,
        conditions=conditions,
        leptons=leptons,
        met=met,
    )


def _lepton(given: Tensors, frame: Frame, azimuth: Tensor, zero: Tensor) -> Tensors:
    """Without an `azimuth`, it is the one that the frame is turned to."""
    pt, eta = given["pt"], given["eta"] * frame.z_sign
    x, y = pt, zero
    if azimuth is not None:
        phi = given["phi"] - azimuth
        x, y = pt * tf.cos(phi), pt * tf.sin(phi) * frame.y_sign
    return {"pt": pt, "eta": eta, "vector": (x, y, *along_beam(pt, eta, xp=tf.math))}


def _jet_frame(pt: Tensor, eta: Tensor, phi: Tensor, batch: Batch) -> Frame:
    """Turned to where the hardest jets lie, whatever their order."""
    hardness = tf.square(tf.square(pt * 0.01))
    direction = join(tf.cos(phi), tf.sin(phi))
    x, y, soft_x, soft_y, boost = cut(
        sum_of_jets(join(hardness * direction, tf.sqrt(pt) * direction, pt * eta), batch)
    )
    x += 1e-12
    length = tf.sqrt(x * x + y * y)
    return Frame(x / length, y / length, sign(x * soft_y - y * soft_x), sign(boost))
