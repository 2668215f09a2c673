"""Every method that has a name. Free of heavy imports, for the command line's sake."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    from ttonnx.methods.base import Method

Model = Union[str, PathLike[str], "Method"]
DEFAULT_MODEL = "triplet"
SHIPPED = Path(__file__).parent.with_name("models")
NETWORK_OPTIONS = ("providers", "min_jets")


@dataclass(frozen=True)
class Entry:
    """`loader` is "module:function" in this folder, which takes the name and the options."""

    channel: str
    description: str
    loader: str
    options: tuple[str, ...] = ()
    network: str | None = None  # for a model that can be trained: its class, likewise

    def load(self, name: str, **options: Any) -> "Method":
        module, _, function = self.loader.partition(":")
        return getattr(import_module(f"ttonnx.methods.{module}"), function)(name, **options)


def _network(channel: str, network: str, description: str) -> Entry:
    return Entry(channel, description, "onnx:load_shipped", NETWORK_OPTIONS, network)


_PERMUTATIONS, _LIKELIHOOD = "permutation:PermutationNetwork", "likelihood.method:Likelihood"
METHODS = {
    "triplet": _network(
        "ljets", "triplet:Triplet", "The default network, with confidences and parton-level tops"
    ),
    "triplet-floating": _network(
        "ljets", "triplet:FloatingTriplet", "The same for any top mass from 125 to 224 GeV"
    ),
    "4jet": _network("ljets", _PERMUTATIONS, "The network of arXiv:1907.11181 on the first 4 jets"),
    "5jet": _network("ljets", _PERMUTATIONS, "The same on the first 5 jets; None with fewer"),
    "6jet": _network("ljets", _PERMUTATIONS, "The same on the first 6 jets; None with fewer"),
    "dnn": Entry(
        "ljets",
        "4jet, 5jet or 6jet, by each event's number of jets",
        "onnx:ByMultiplicity",
        ("providers",),
    ),
    "blstm": _network("ljets", "blstm:BLSTM", "The network of arXiv:1909.01144; parton level only"),
    "likelihood": Entry(
        "ljets",
        "Kinematic likelihood fit on up to 6 jets, with a fixed top mass",
        _LIKELIHOOD,
        ("transfer_functions", "top_mass"),
    ),
    "likelihood-floating": Entry(
        "ljets",
        "The same with a free top mass",
        "likelihood.method:FloatingLikelihood",
        ("transfer_functions",),
    ),
    "chi2": Entry("ljets", "Mass constraints on the 5 hardest jets, without b-tags", "chi2:Chi2"),
    "pseudotop": Entry(
        "ljets", "Geometric assignment; None with fewer than two tags", "pairings:PseudoTop"
    ),
    "hadronic": _network("hadronic", "hadronic:Hadronic", "The network for 6 to 10 jets"),
    "chi2-hadronic": Entry("hadronic", "Mass constraints, with b-tags", "chi2:HadronicChi2"),
    "dilepton": _network(
        "dilepton", "dilepton:Dilepton", "The network for both tops and both neutrinos"
    ),
    "mlb": Entry("dilepton", "The pairing with the smallest lepton-jet masses", "pairings:Mlb"),
    "sonnenschein": Entry(
        "dilepton", "The analytic solution, with 100 smearings", "sonnenschein.method:Sonnenschein"
    ),
}
NETWORKS = tuple(name for name, entry in METHODS.items() if entry.network)
PERMUTATION_NETWORKS = tuple(name for name in NETWORKS if METHODS[name].network == _PERMUTATIONS)
_FILE = Entry("", "An exported model", "onnx:load_file", NETWORK_OPTIONS)


def applicable_options(model: Model) -> tuple[str, ...]:
    return _entry(model).options if isinstance(model, str | PathLike) else ()


def _entry(model: str | PathLike[str]) -> Entry:
    if model in METHODS:
        return METHODS[str(model)]
    if not Path(model).suffix and not Path(model).exists():
        raise ValueError(
            f"unknown model {str(model)!r}: choose from {', '.join(METHODS)}, "
            "or give the path of an exported .onnx file"
        )
    return _FILE


def load_model(
    model: Model,
    *,
    min_jets: int | None = None,
    providers: str | Sequence[str] | None = None,
    top_mass: float | None = None,
    transfer_functions: str | PathLike[str] | None = None,
) -> "Method":
    """A model with its options set, to pass as `model=` anywhere.

    Args:
        model: A name from `ttonnx models`, or the path of an exported .onnx file.
        min_jets: For networks: the fewest jets that an event needs. `triplet` goes down to 2, but
            keeps to 4 unless told, since events with fewer have no complete answer.
        providers: For networks: onnxruntime execution providers, in order of preference.
            One that is not available is an error.
        top_mass: For "likelihood": the fixed top mass, 173 unless set.
        transfer_functions: For both likelihoods: a TOML file of detector resolutions.

    Returns:
        The method. Loading it runs no code from any file.

    Raises:
        ValueError: The name is not known, or an option does not apply to this model.
        FileError: The file is missing, damaged or not a ttonnx model.

    Examples:
        >>> load_model("triplet", min_jets=3)
        <ttonnx model triplet>
    """
    from ttonnx.methods.base import Method

    if not isinstance(model, str | PathLike | Method):
        raise TypeError(f"model must be a name or a path, not {type(model).__name__}")
    given = {
        "min_jets": min_jets,
        "providers": (providers,) if isinstance(providers, str) else tuple(providers or ()) or None,
        "top_mass": top_mass,
        "transfer_functions": transfer_functions,
    }
    options = {name: value for name, value in given.items() if value is not None}
    for option in options.keys() - applicable_options(model):
        raise ValueError(f"`{option}` does not apply to the model {model}")
    return model if isinstance(model, Method) else _entry(model).load(str(model), **options)
