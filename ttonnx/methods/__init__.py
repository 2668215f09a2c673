"""The reconstruction methods, by name or by file."""

from collections.abc import Sequence
from functools import cache
from os import PathLike
from pathlib import Path

from ttonnx.catalog import DESCRIPTIONS, NETWORKS, PERMUTATION_NETWORKS, SHIPPED
from ttonnx.files import blaming
from ttonnx.methods.base import Method
from ttonnx.methods.network import CPU, Network, NetworkByMultiplicity

Model = str | PathLike[str] | Method
MAX_MODEL_BYTES = 2**30


def load_model(
    model: Model,
    *,
    providers: str | Sequence[str] | None = None,
    top_mass: float | None = None,
    transfer_functions: str | PathLike[str] | None = None,
) -> Method:
    """A model with its options set, to pass as `model=` anywhere.

    Args:
        model: A name from `ttonnx models`, or the path of an exported .onnx file.
        providers: For networks: onnxruntime execution providers, in order of preference.
            One that is not available is an error.
        top_mass: For "likelihood": the fixed top mass, 173 unless set.
        transfer_functions: For both likelihoods: a TOML file of detector resolutions.
    """
    if not isinstance(model, str | PathLike | Method):
        raise TypeError(f"model must be a name or a path, not {type(model).__name__}")
    given = {
        "providers": providers or None,
        "top_mass": top_mass,
        "transfer_functions": transfer_functions,
    }
    for option, value in given.items():
        if value is not None and option not in applicable_options(model):
            raise ValueError(f"{option} does not apply to the model {model}")
    chosen = (providers,) if isinstance(providers, str) else tuple(providers or CPU)
    if isinstance(model, Method):
        return model
    if model not in DESCRIPTIONS:
        return _from_file(Path(model), chosen)
    if model == "dnn":
        return NetworkByMultiplicity([_shipped(name, chosen) for name in PERMUTATION_NETWORKS])
    if model in NETWORKS:
        return _shipped(str(model), chosen)
    if model in ("chi2", "pseudotop"):
        from ttonnx.methods.classic import Chi2, PseudoTop

        return Chi2() if model == "chi2" else PseudoTop()
    from ttonnx.methods.likelihood import Likelihood

    return Likelihood(model != "likelihood", top_mass, transfer_functions)


def applicable_options(model: Model) -> tuple[str, ...]:
    if isinstance(model, Method) or model in ("chi2", "pseudotop"):
        return ()
    if model in ("likelihood", "likelihood-floating"):
        return (
            ("transfer_functions", "top_mass") if model == "likelihood" else ("transfer_functions",)
        )
    return ("providers",)


@cache
def _shipped(name: str, providers: tuple[str, ...]) -> Network:
    return Network((SHIPPED / f"{name}.onnx").read_bytes(), providers)


def _from_file(path: Path, providers: tuple[str, ...]) -> Network:
    if not path.exists() and not path.suffix:
        raise ValueError(
            f"unknown model {str(path)!r}: choose from {', '.join(DESCRIPTIONS)}, "
            "or give the path of an exported .onnx file"
        )
    with blaming(path):
        if path.is_dir():
            raise ValueError("a folder, not a model: export it first with `ttonnx export --model`")
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ValueError("larger than 1 GiB, so not a ttonnx model")
        return Network(path.read_bytes(), providers)
