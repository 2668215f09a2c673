"""Jet corrections and systematic variations for `ttonnx run`, with MET following the jets."""

import hashlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ttonnx.core.columns import Columns
from ttonnx.core.errors import naming
from ttonnx.core.objects import Objects
from ttonnx.io.files import read_text
from ttonnx.selection.nanoaod import NanoAOD
from ttonnx.selection.selector import Selector

# As in CMS's Type-1 correction, softer jets and mostly electromagnetic ones leave the MET alone.
_LOWEST_PT, _MOST_ELECTROMAGNETIC, _FORWARD = 15.0, 0.9, 5.2
_JET_INPUTS = {"JetPt": "pt", "JetEta": "eta", "JetPhi": "phi"}
_RHO = ("Rho_fixedGridRhoFastjetAll", "fixedGridRhoFastjetAll")


@lru_cache(maxsize=2)
def _corrections(text: str) -> dict[str, Any]:
    import correctionlib

    corrections = correctionlib.CorrectionSet.from_string(text)
    return dict(corrections) | dict(corrections.compound)


def _require_jet_correction(name: str, known: dict[str, Any]) -> None:
    if name not in known:
        near = sorted(known, key=lambda each: name.lower() not in each.lower())[:6]
        raise ValueError(f"it has no correction {name!r}; it has {', '.join(near)}, ...")
    if unknown := {each.name for each in known[name].inputs} - {*_JET_INPUTS, "JetA", "Rho", "run"}:
        raise ValueError(f"{name} takes {', '.join(unknown)}, which no jet correction does")


@dataclass(frozen=True)
class Variations:
    """It holds the correctionlib file's text, so that workers need not see the file."""

    suffixes: tuple[str, ...] = ()
    corrections: str = ""
    correction: str | None = None
    uncertainties: tuple[str, ...] = ()

    @classmethod
    def load(
        cls,
        suffixes: tuple[str, ...],
        path: Path | None,
        correction: str | None,
        uncertainties: tuple[str, ...],
    ) -> "Variations":
        wanted, text = [*filter(None, [correction]), *uncertainties], ""
        if bool(path) != bool(wanted):
            raise ValueError(
                "`jec` goes with `jec_correction` or `jec_uncertainty`, which name its entries"
            )
        if path:
            with naming(path):
                known = _corrections(text := read_text(path, "a correctionlib file"))
                for name in wanted:
                    _require_jet_correction(name, known)
        variations = cls(
            tuple(each.removeprefix("_") for each in suffixes), text, correction, uncertainties
        )
        if len({*variations.names}) < len(variations.names):
            raise ValueError("a variation is named twice")
        return variations

    @property
    def names(self) -> list[str]:
        shifts = [name + way for name in self.uncertainties for way in ("Up", "Down")]
        return [re.sub(r"\W", "_", name) for name in (*self.suffixes, *shifts)]

    @property
    def settings(self) -> dict[str, Any]:
        checksum = hashlib.sha256(self.corrections.encode()).hexdigest()
        corrections = (
            {"sha256": checksum, "correction": self.correction} if self.corrections else None
        )
        return {"variations": self.names, "corrections": corrections}

    def _sources(self, selector: Selector, available: Collection[str]) -> dict[str, str]:
        """The column of each further input that the chosen corrections take."""
        jets, names = selector.cuts.jets, [*filter(None, [self.correction]), *self.uncertainties]
        taken = {
            each.name for name in names for each in _corrections(self.corrections)[name].inputs
        }
        rho = next((name for name in _RHO if name in available), _RHO[0])
        sources = {
            k: v
            for k, v in {"JetA": f"{jets}_area", "Rho": rho, "run": "run"}.items()
            if k in taken
        }
        raw = f"{jets}_rawFactor"
        # Fast simulation has no corrections to undo.
        needs_raw = self.correction and (raw in available or isinstance(selector.format, NanoAOD))
        return sources | ({"raw": raw} if needs_raw else {})

    def columns(self, selector: Selector, available: Collection[str]) -> list[str]:
        if not (self.names or self.correction):
            return []
        jets = selector.format.jets
        needed = [
            *self._sources(selector, available).values(),
            *(f"{jets['pt']}_{s}" for s in self.suffixes),
        ]
        if missing := [name for name in needed if name not in available]:
            raise ValueError(
                f"missing branch {', '.join(missing)}, which a variation or correction needs"
            )
        optional = [
            f"{name}_{s}" for name in (jets["mass"], *selector.met.values()) for s in self.suffixes
        ]
        fractions = selector.format.having(selector.cuts.jets, "chEmEF", "neEmEF")
        return [*needed, *fractions, *(name for name in optional if name in available)]

    def apply(self, selector: Selector, columns: Columns) -> Iterator[Objects]:
        """The selected objects as they are nominally, then in each variation."""
        candidates = selector.candidates(columns)
        if not (self.names or self.correction):
            yield candidates.selected()
            return
        stored, sources = candidates.objects, self._sources(selector, columns)
        movable = _movable(stored, selector, columns)

        def scaled(start: Objects, pt: np.ndarray, mass: np.ndarray | None = None) -> Objects:
            with np.errstate(invalid="ignore", divide="ignore"):
                mass = start.jets["mass"] * (pt / start.jets["pt"]) if mass is None else mass
            return start.with_scaled_jets(pt, mass, movable & (pt > _LOWEST_PT))

        def evaluate(name: str, pt: np.ndarray) -> np.ndarray:
            inputs = {key: (stored.jets | {"pt": pt})[field] for key, field in _JET_INPUTS.items()}
            for key, column in sources.items():
                values = columns[column].values
                inputs[key] = values[stored.jet_event] if key in ("Rho", "run") else values
            correction, result = _corrections(self.corrections)[name], np.full_like(pt, np.nan)
            sound = np.isfinite(pt + inputs["JetEta"]) & (pt > 0)
            kinds = {"int": np.int64, "real": np.float64}
            result[sound] = correction.evaluate(
                *(inputs[i.name][sound].astype(kinds[i.type]) for i in correction.inputs)
            )
            return result

        nominal = stored
        if self.correction:
            raw = stored.jets["pt"] * (
                1 - columns[sources["raw"]].floats if "raw" in sources else 1
            )
            nominal = scaled(stored, raw * evaluate(self.correction, raw))
        yield candidates.selected(nominal)
        for suffix in self.suffixes:
            pt, mass, *met = (
                f"{name}_{suffix}"
                for name in (*map(selector.format.jets.get, ("pt", "mass")), *selector.met.values())
            )
            varied = scaled(
                stored, columns[pt].floats, columns[mass].floats if mass in columns else None
            )
            if met and all(name in columns for name in met):
                varied = replace(
                    varied,
                    met={
                        k: columns[name].per_event()
                        for k, name in zip(selector.met, met, strict=True)
                    },
                )
            yield candidates.selected(varied)
        for name in self.uncertainties:
            shift = evaluate(name, nominal.jets["pt"])
            if 2 * np.sum(shift[nominal.jet_used] > 0.6) > np.sum(nominal.jet_used):
                raise ValueError(f"{name} gives factors, not relative uncertainties")
            for sign in (1, -1):
                yield candidates.selected(scaled(nominal, nominal.jets["pt"] * (1 + sign * shift)))


def _movable(objects: Objects, selector: Selector, columns: Columns) -> np.ndarray:
    """The jets that the MET follows: also unselected ones, but not a lepton's own."""
    jets = objects.jets
    movable = (jets["pt"] > 0) & (np.abs(jets["eta"]) < _FORWARD) & np.isfinite(jets["phi"])
    if fractions := selector.format.having(selector.cuts.jets, "chEmEF", "neEmEF"):
        movable &= sum(columns[name].floats for name in fractions) < _MOST_ELECTROMAGNETIC
    return (
        replace(objects, jet_used=movable)
        .without_jets_near_leptons(selector.cuts.jet_lepton_dr)
        .jet_used
    )
