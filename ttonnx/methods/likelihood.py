"""The kinematic likelihood fit of KLFitter: its settings, inputs and outputs."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from ttonnx.blocks import Block
from ttonnx.files import blaming
from ttonnx.kinematics import TOP_MASS, cartesian, neutrino_pz
from ttonnx.methods.base import Answer, Method, best_of, in_pieces
from ttonnx.methods.kinematic_fit import TOP_MASS_RANGE, fit_events
from ttonnx.permutations import permutations
from ttonnx.settings import Settings, read_toml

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
    max_jets = 6
    partons = ("b_had", "b_lep", "w_had", "w_lep", "top_had", "top_lep")

    def __init__(
        self,
        floating: bool,
        top_mass: float | None = None,
        transfer_functions: str | PathLike[str] | None = None,
    ) -> None:
        self.name = "likelihood-floating" if floating else "likelihood"
        self._floating, self._top_mass = floating, float(TOP_MASS if top_mass is None else top_mass)
        if not TOP_MASS_RANGE[0] <= self._top_mass <= TOP_MASS_RANGE[1]:
            raise ValueError(f"top_mass must lie in {TOP_MASS_RANGE} GeV, not at {top_mass}")
        path = Path(transfer_functions or DEFAULT_TRANSFER_FUNCTIONS)
        with blaming(path):
            self._transfer = TransferFunctions.checked(read_toml(path))

    @property
    def settings(self) -> dict[str, object]:
        mass = None if self._floating else self._top_mass
        return {
            "name": self.name,
            "top_mass": mass,
            "transfer_functions": self._transfer.model_dump(),
        }

    def __call__(self, block: Block, scores: bool = False) -> Answer:
        return in_pieces(self._solve, block, 1024, scores)

    def _solve(self, block: Block) -> Answer:
        pt, eta, phi, mass, tag = np.moveaxis(block.jets.astype(float), 2, 0)
        jets, lepton = cartesian(pt, eta, phi, mass), cartesian(*block.lepton.T.astype(float))
        met_pt, met_phi = block.met.T.astype(float)
        met = met_pt * np.cos(met_phi), met_pt * np.sin(met_phi)
        table = permutations(block.n_jets)
        # KLFitter vetoes tags in light positions; where all have some, the fewest are allowed.
        light_tags = tag[:, table[:, 2]] + tag[:, table[:, 3]]
        scores, parton = fit_events(
            _measurements(jets, eta, self._transfer.b_jet or self._transfer.jet),
            _measurements(jets, eta, self._transfer.jet),
            _measurements(lepton, block.lepton[:, 1], self._transfer.lepton),
            np.stack([*met, *neutrino_pz(lepton, *met)], axis=1),
            self._transfer.met,
            table,
            np.ascontiguousarray(light_tags == light_tags.min(axis=1, keepdims=True)),
            self._top_mass,
            self._floating,
        )
        choice = best_of(scores, block)
        return Answer(choice.jet_index, choice.probability, parton=parton, scores=scores)
