"""CMS b-tagging algorithms and their medium working points."""

TAGGERS = {
    "CSVv2": "btagCSVV2",
    "DeepCSV": "btagDeepB",
    "DeepJet": "btagDeepFlavB",
    "PNet": "btagPNetB",
    "RobustParT": "btagRobustParTAK4B",
    "UParT": "btagUParTAK4B",
}

# An era's first tagger is its default.
MEDIUM = {
    "2015": {"CSVv2": 0.800},
    "2016preVFP": {"DeepJet": 0.2598, "DeepCSV": 0.6001},
    "2016postVFP": {"DeepJet": 0.2489, "DeepCSV": 0.5847},
    "2017": {"DeepJet": 0.3040, "DeepCSV": 0.4506},
    "2018": {"DeepJet": 0.2783, "DeepCSV": 0.4168},
    "2022": {"DeepJet": 0.3086, "PNet": 0.245, "RobustParT": 0.4319},
    "2022EE": {"DeepJet": 0.3196, "PNet": 0.2605, "RobustParT": 0.451},
    "2023": {"DeepJet": 0.2431, "PNet": 0.1917, "RobustParT": 0.3487},
    "2023BPix": {"DeepJet": 0.2435, "PNet": 0.1919, "RobustParT": 0.3494},
    "2024": {"UParT": 0.1272},
}
# A simulated file does not say its era; 0.28 lies among all eras' medium points.
MEDIUM_IN_ANY_ERA = {"DeepJet": 0.28, "CSVv2": 0.8}

# NanoAOD fills a tagger that was never run with -3000; -10, -2 and -1 mark single failed jets.
NEVER_RUN = -1000.0


def working_point(
    era: str | None, tagger: str | None, threshold: float | None
) -> tuple[str, float]:
    """The jet field to cut on, and the cut."""
    if era is not None and era not in MEDIUM:
        raise ValueError(f"unknown era {era!r}; choose from {', '.join(MEDIUM)}")
    points = MEDIUM_IN_ANY_ERA if era is None else MEDIUM[era]
    tagger = tagger or next(iter(points))
    tagger = {field: name for name, field in TAGGERS.items()}.get(tagger, tagger)
    if threshold is None:
        if tagger not in points:
            raise ValueError(
                f"no medium working point is known for tagger {tagger!r} "
                f"{f'in era {era}' if era else 'without an era'}: give a threshold, "
                f"or choose from {', '.join(points)}"
            )
        threshold = points[tagger]
    return TAGGERS.get(tagger, tagger), threshold
