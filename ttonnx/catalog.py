"""The models that have names. Free of heavy imports, for the command line's sake."""

from pathlib import Path

DEFAULT_MODEL = "triplet"
SHIPPED = Path(__file__).with_name("models")
PERMUTATION_NETWORKS = ("4jet", "5jet", "6jet")
NETWORKS = ("triplet", *PERMUTATION_NETWORKS, "blstm")

DESCRIPTIONS = {
    "triplet": "The default network: 4 to 10 jets, with confidence and parton-level tops",
    "4jet": "Permutation network of arXiv:1907.11181 on the first 4 jets",
    "5jet": "The same on the first 5 jets; None with fewer",
    "6jet": "The same on the first 6 jets; None with fewer",
    "dnn": "4jet, 5jet or 6jet, by each event's number of jets",
    "blstm": "Regression network of arXiv:1909.01144; parton-level momenta only",
    "likelihood": "Kinematic likelihood fit on up to 6 jets, with a fixed top mass",
    "likelihood-floating": "The same with a free top mass",
    "chi2": "Mass constraints on the 5 hardest jets, without b-tags",
    "pseudotop": "Geometric assignment; None with fewer than two tags",
}
