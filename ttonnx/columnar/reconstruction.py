"""`reconstruct`: top-quark pairs from the analysis's own objects."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from awkward.contents import Content

from ttonnx.columnar import arguments, lazy
from ttonnx.columnar.engine import solve
from ttonnx.core.columns import Columns
from ttonnx.core.objects import Objects, feature_field
from ttonnx.methods.base import Method, Spec
from ttonnx.methods.registry import DEFAULT_MODEL, Model, load_model


def reconstruct(
    jets: Any,
    lepton: Any = None,
    met: Any = None,
    btag: Any = None,
    *,
    btag_level: Any = None,
    model: Model = DEFAULT_MODEL,
    jet_pt_cut: float | None = None,
    features: Mapping[str, Any] | None = None,
    event_number: Any = None,
    threads: int = 1,
    permutations: bool = False,
) -> Any:
    """Reconstruct each event's top-quark pair from selected, corrected objects, in GeV.

    Arrays may be eager, virtual, typetracers or dask-awkward; the result is of the same kind.

    Args:
        jets: `N * var * {pt, eta, phi, mass}`, in any order. Padding and None are passed over,
            and so is a jet within ΔR 0.2 of a lepton, which is that lepton itself.
        lepton: For lepton+jets, `N * ?{pt, eta, phi}` or a list for each event; `charge` is used
            if it is there. For dilepton, a list with `charge`. An event with other leptons than
            the channel's gives None. For all-hadronic events, leave it out.
        met: `N * {pt, phi}`, in channels with leptons.
        btag: `N * var * bool`, shaped like `jets`.
        btag_level: In place of `btag`: how many of the loose, medium and tight points each jet
            passes. A model that knows only flags takes 2 and 3 as tagged.
        model: A name from `ttonnx models`, an exported .onnx file, or a `load_model` result.
        jet_pt_cut: Where the analysis cut its jets, which changes how often one is missing; by
            default the model's own cut. It cuts nothing.
        features: For a model trained with more inputs: `{name: N * var * number}`.
        event_number: For a model trained in folds: `N * integer`.
        threads: 1 by default, because the executor owns the cores.
        permutations: Add the field `permutations`, a list of every assignment with its score.
            Each takes 24 bytes, and an event has 12 (four jets) to 2,520 (ten); a call may list
            50 million.

    Returns:
        One entry for each event, in input order: None, or the record of the manual's page on
        output fields.

    Raises:
        TypeError: An argument has the wrong type or fields, or belongs to another channel.
        ValueError: Lengths differ, the momenta look like MeV, or a limit is passed.

    Examples:
        >>> import awkward as ak
        >>> jets = ak.zip({
        ...     "pt": [[96.0, 88.5, 64.1, 43.7]], "eta": [[0.41, -0.62, 0.95, -0.38]],
        ...     "phi": [[-0.35, 2.71, 0.92, -1.31]], "mass": [[11.2, 12.9, 9.4, 6.8]],
        ... })
        >>> lepton = ak.zip({"pt": [52.0], "eta": [-0.2], "phi": [-2.3]})
        >>> met = ak.zip({"pt": [61.0], "phi": [-2.9]})
        >>> tt = reconstruct(jets, lepton, met, btag=[[False, True, True, False]])
        >>> tt.jet_index[["b_had", "b_lep"]].to_list()
        [{'b_had': 2, 'b_lep': 1}]
    """
    method = load_model(model)
    spec = method.spec
    given = arguments.object_arguments(
        spec.topology, spec.name, jets, lepton, met, btag, btag_level
    )
    given |= _model_inputs(spec, arguments.feature_arguments(features), event_number)
    compute = partial(_compute, method, arguments.checked_cut(jet_pt_cut), threads, permutations)
    arrays = [arguments.as_array(name, array) for name, array in given.items()]
    return lazy.apply(partial(arguments.pick, spec.topology, tuple(given)), compute, *arrays)


def _model_inputs(spec: Spec, features: dict[str, Any], event_number: Any) -> dict[str, Any]:
    if missing := [name for name in spec.features if feature_field(name) not in features]:
        raise ValueError(
            f"the model takes the jet feature {', '.join(missing)}: pass it in features="
        )
    if unused := [name.partition(".")[2] for name in features if name not in spec.jet_fields]:
        raise ValueError(f"the model was not trained with the feature {', '.join(unused)}")
    if spec.folds == 1:
        return features
    if event_number is None:
        raise ValueError(f"the model was trained in {spec.folds} folds, so it needs event_number")
    return features | {"event_number": event_number}


def _compute(
    method: Method, jet_pt_cut: float | None, threads: int, permutations: bool, columns: Columns
) -> Content:
    def objects_of(start: int, stop: int) -> Objects:
        return arguments.objects_of(method.spec.topology, jet_pt_cut, columns.span(start, stop))

    options = {"has_charge": "lepton.charge" in columns, "permutations": permutations}
    return solve(columns.n_events, objects_of, method, threads=threads, **options).layout()
