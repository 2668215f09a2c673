"""CMS b-tagging algorithms, and their loose, medium and tight working points.

The values are second-hand, from public analysis frameworks. Run 2's are the Ultra Legacy ones.
"""

TAGGERS = {
    "CSVv2": "btagCSVV2",
    "DeepCSV": "btagDeepB",
    "DeepJet": "btagDeepFlavB",
    "PNet": "btagPNetB",
    "RobustParT": "btagRobustParTAK4B",
    "UParT": "btagUParTAK4B",
}

Points = tuple[float, float, float]

# Before NanoAOD v15, an era's first tagger is its default. UParT's points are those of v15, whose
# jets the other taggers' points were not measured for.
POINTS: dict[str, dict[str, Points]] = {
    "2015": {"CSVv2": (0.460, 0.800, 0.935)},
    "2016preVFP": {
        "DeepJet": (0.0508, 0.2598, 0.6502),
        "DeepCSV": (0.2027, 0.6001, 0.8819),
        "UParT": (0.0387, 0.1847, 0.5467),
    },
    "2016postVFP": {
        "DeepJet": (0.0480, 0.2489, 0.6377),
        "DeepCSV": (0.1918, 0.5847, 0.8767),
        "UParT": (0.0400, 0.1898, 0.5538),
    },
    "2017": {
        "DeepJet": (0.0532, 0.3040, 0.7476),
        "DeepCSV": (0.1355, 0.4506, 0.7738),
        "UParT": (0.0331, 0.1776, 0.5755),
    },
    "2018": {
        "DeepJet": (0.0490, 0.2783, 0.7100),
        "DeepCSV": (0.1208, 0.4168, 0.7665),
        "UParT": (0.0308, 0.1610, 0.5405),
    },
    "2022": {
        "DeepJet": (0.0583, 0.3086, 0.7183),
        "PNet": (0.0470, 0.2450, 0.6734),
        "RobustParT": (0.0849, 0.4319, 0.8482),
    },
    "2022EE": {
        "DeepJet": (0.0614, 0.3196, 0.7300),
        "PNet": (0.0499, 0.2605, 0.6915),
        "RobustParT": (0.0897, 0.4510, 0.8604),
    },
    "2023": {
        "DeepJet": (0.0479, 0.2431, 0.6553),
        "PNet": (0.0358, 0.1917, 0.6172),
        "RobustParT": (0.0681, 0.3487, 0.7969),
    },
    "2023BPix": {
        "DeepJet": (0.0480, 0.2435, 0.6563),
        "PNet": (0.0359, 0.1919, 0.6133),
        "RobustParT": (0.0683, 0.3494, 0.7994),
    },
    "2024": {"UParT": (0.0246, 0.1272, 0.4648)},
    "2025": {"UParT": (0.0246, 0.1272, 0.4648)},  # analyses use those of 2024
}
_FIRST_YEAR_OF_RUN_3 = "2022"


def run_of(era: str) -> int:
    return 2 if era < _FIRST_YEAR_OF_RUN_3 else 3


def tagger_name(tagger: str) -> str:
    """Users also name a tagger by its jet field."""
    return {field: name for name, field in TAGGERS.items()}.get(tagger, tagger)


def working_points(era: str | None, tagger: str, run: int = 3) -> Points:
    # A simulated file does not say its era; these lie among all the eras' points.
    in_any_era = {
        "DeepJet": (0.05, 0.28, 0.70),
        "CSVv2": POINTS["2015"]["CSVv2"],
        "UParT": POINTS["2017" if run == 2 else "2024"]["UParT"],
    }
    known = in_any_era if era is None else POINTS[era]
    if tagger_name(tagger) not in known:
        raise ValueError(
            f"no working point is known for tagger {tagger!r} "
            f"{f'in era {era}' if era else 'without an `era`'}: give a `threshold`, "
            f"or choose from {', '.join(known)}"
        )
    return known[tagger_name(tagger)]
