"""The kinematic likelihood fit of KLFitter: its settings, inputs and outputs."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from ttonnx.core.assignments import NO_JET, permutations
from ttonnx.core.blocks import Block, JetRange
from ttonnx.core.errors import naming
from ttonnx.core.kinematics import TOP_MASS, cartesian, neutrino_pz
from ttonnx.core.objects import JET_FIELDS
from ttonnx.core.settings import Settings, read_toml
from ttonnx.core.topology import LJETS
from ttonnx.methods.base import Answer, Method, Spec, best_of
from ttonnx.methods.likelihood.fit import PARTONS, TOP_MASS_RANGE, fit_events

# A Breit-Wigner's tail is so long that a fit can give a resonance up; beyond this factor from its
# peak, what is left is no top quark.
_RUNAWAY = 2.0
DEFAULT_TRANSFER_FUNCTIONS = Path(__file__).with_name("transfer_functions.toml")
_Term = Annotated[float, Field(ge=0, strict=True)]


class Resolution(Settings):
    max_abs_eta: _Term
    constant: _Term
    stochastic: _Term
    noise: _Term

    @model_validator(mode="after")
    def _has_a_width(self) -> Self:
        if not (self.constant or self.stochastic or self.noise):
            raise ValueError("the width is zero")
        return self


class TransferFunctions(Settings):
    met: Annotated[_Term, Field(gt=0)]
    jet: Annotated[list[Resolution], Field(min_length=1)]
    b_jet: list[Resolution] = Field(default_factory=list)
    lepton: Annotated[list[Resolution], Field(min_length=1)]

    @model_validator(mode="after")
    def _bins_rise(self) -> Self:
        for bins in (self.jet, self.b_jet, self.lepton):
            if (np.diff([each.max_abs_eta for each in bins]) <= 0).any():
                raise ValueError("max_abs_eta must rise from bin to bin")
        return self


def _measurements(
    vector: tuple[np.ndarray, ...], eta: np.ndarray, bins: list[Resolution]
) -> np.ndarray:
    """[..., (unit direction, energy, the three terms of the variance)]."""
    momentum = np.stack(vector[:3], axis=-1)
    direction = momentum / np.linalg.norm(momentum, axis=-1, keepdims=True)
    position = np.searchsorted([each.max_abs_eta for each in bins[:-1]], np.abs(eta), side="right")
    terms = np.square([(each.constant, each.stochastic, each.noise) for each in bins])[position]
    return np.concatenate([direction, vector[3][..., None], terms], axis=-1)


class Likelihood(Method):
    floating = False

    def __init__(
        self,
        name: str,
        top_mass: float = TOP_MASS,
        transfer_functions: str | PathLike[str] | None = None,
    ) -> None:
        self.spec = Spec(
            name=name,
            topology=LJETS,
            jets=JetRange(4, 6),
            outputs=("jet_index", "probability", "scores", "parton", "fit"),
            partons=tuple(PARTONS),
            batch_sizes=(1024,),
        )
        self._top_mass = float(top_mass)
        if not TOP_MASS_RANGE[0] <= self._top_mass <= TOP_MASS_RANGE[1]:
            raise ValueError(f"`top_mass` must lie in {TOP_MASS_RANGE} GeV, not at {top_mass}")
        path = Path(transfer_functions or DEFAULT_TRANSFER_FUNCTIONS).expanduser()
        with naming(path):
            self._transfer = TransferFunctions.checked(read_toml(path))

    @property
    def settings(self) -> dict[str, object]:
        return super().settings | {
            "top_mass": None if self.floating else self._top_mass,
            "transfer_functions": self._transfer.model_dump(),
        }

    def solve(self, block: Block, scores: bool) -> Answer:
        pt, eta, phi, mass, tag = block.jet_fields(*JET_FIELDS).astype(float).transpose(0, 2, 1)
        measured = block.leptons[:, 0].T.astype(float)
        jets, lepton = cartesian(pt, eta, phi, mass), cartesian(*measured)
        met_pt, met_phi = block.met.T.astype(float)
        met = met_pt * np.cos(met_phi), met_pt * np.sin(met_phi)
        table = permutations(LJETS, block.n_jets)
        # KLFitter vetoes tags in light positions; where all have some, the fewest are allowed.
        light_tags = tag[:, table[:, LJETS.light_pairs[0]]].sum(axis=2)
        log_likelihood = np.full(light_tags.shape, -np.inf)
        parton = np.zeros((len(block), len(PARTONS), 4), np.float32)
        peak, converged = np.full(len(block), self._top_mass), np.zeros(len(block), bool)
        width = np.full(len(block), self._transfer.met)
        fit_events(
            _measurements(jets, eta, self._transfer.b_jet or self._transfer.jet),
            _measurements(jets, eta, self._transfer.jet),
            _measurements(lepton, measured[1], self._transfer.lepton),
            np.stack([*met, width, *neutrino_pz(lepton, *met)], axis=1),
            table,
            np.ascontiguousarray(light_tags == light_tags.min(axis=1, keepdims=True)),
            self._top_mass,
            self.floating,
            *(log_likelihood, parton, peak, converged),
        )
        answer = best_of(LJETS, log_likelihood, block)
        ratio = parton[:, [self.spec.partons.index(top) for top in LJETS.tops], 3] / peak[:, None]
        answer["jet_index"][((ratio > _RUNAWAY) | (ratio < 1 / _RUNAWAY)).any(axis=1)] = NO_JET
        fit = np.stack([-2 * log_likelihood.max(axis=1), converged], axis=1)
        return answer | {"parton": parton, "fit": fit}


class FloatingLikelihood(Likelihood):
    floating = True
