"""The decay channels. Everything that differs between them is declared here."""

from dataclasses import dataclass, field
from enum import IntEnum


class Slot(IntEnum):
    """The particles of one top quark's decay."""

    top = 0
    w = 1
    b = 2
    down = 3  # the down-type quark, or the charged lepton
    up = 4  # the up-type quark, or the neutrino


@dataclass(frozen=True, eq=False)
class Topology:
    """One channel of top-pair decay.

    Its default selection follows from it: exactly its leptons, and a jet for each role.

    Attributes:
        roles: The quarks that jets are assigned to.
        leptons: Its charged leptons; of two, the positive one comes first.
        leptonic: For each of the two sides, whether its W decays to a lepton. Sides that are
            alike are the top and the antitop, or with `twins` the harder and the softer.
        particles: Each named particle's side and place in the decay.
        sums: Particles that are measured as the sum of two earlier ones. "neutrino" is the one
            that the W mass gives.
        parts: Groups of roles that are judged on their own.
        twins: Whether the two sides cannot be told apart, and so may swap.
        by_charge: The top and the antitop if the only lepton is positive.
        labels: What plots call the particles that they show.
        lepton_cause: The cutflow's name for an event with other leptons.
    """

    name: str
    title: str
    roles: tuple[str, ...]
    leptons: tuple[str, ...]
    leptonic: tuple[bool, bool]
    particles: dict[str, tuple[int, Slot]]
    parts: dict[str, tuple[str, ...]]
    labels: dict[str, str]
    lepton_cause: str
    sums: dict[str, tuple[str, str]] = field(default_factory=dict)
    twins: bool = False
    by_charge: tuple[str, ...] = ()

    def named(self, *slots: Slot) -> tuple[str, ...]:
        return tuple(name for name, (_, slot) in self.particles.items() if slot in slots)

    def mirror(self, name: str) -> str:
        """The particle in the same place of the other top's decay."""
        return next(other for other in self.named(self.particles[name][1]) if other != name)

    @property
    def tops(self) -> tuple[str, ...]:
        return self.named(Slot.top)

    @property
    def b_roles(self) -> tuple[int, ...]:
        """Positions in `roles`."""
        return tuple(self.roles.index(name) for name in self.named(Slot.b))

    def side(self, side: int) -> tuple[int, ...]:
        """Positions in `roles` of one top's quarks: its b, then any light ones."""
        return tuple(i for i, role in enumerate(self.roles) if self.particles[role][0] == side)

    @property
    def light_pairs(self) -> tuple[tuple[int, ...], ...]:
        """Positions in `roles` of each hadronic W's quarks, which may swap."""
        return tuple(self.side(side)[1:] for side in (0, 1) if not self.leptonic[side])

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return topology_named, (self.name,)  # so that it stays one object on every worker


def _sides(first: str, second: str) -> dict[str, tuple[int, Slot]]:
    """From each side's names, in the order of Slot."""
    return {
        names.split()[slot]: (side, slot)
        for slot in Slot
        for side, names in enumerate((first, second))
    }


LJETS = Topology(
    name="ljets",
    title="lepton+jets",
    roles=("b_had", "b_lep", "q1", "q2"),
    leptons=("lepton",),
    leptonic=(False, True),
    particles=_sides("top_had w_had b_had q1 q2", "top_lep w_lep b_lep lepton neutrino"),
    sums={
        "w_had": ("q1", "q2"),
        "w_lep": ("lepton", "neutrino"),
        "top_had": ("w_had", "b_had"),
        "top_lep": ("w_lep", "b_lep"),
        "ttbar": ("top_had", "top_lep"),
    },
    parts={
        "b_had": ("b_had",),
        "b_lep": ("b_lep",),
        "w_had": ("q1", "q2"),
        "top_had": ("b_had", "q1", "q2"),
    },
    by_charge=("top_lep", "top_had"),
    labels={"top_had": "Hadronic top", "top_lep": "Leptonic top", "w_had": "Hadronic W"},
    lepton_cause="no_single_lepton",
)

HADRONIC = Topology(
    name="hadronic",
    title="all-hadronic",
    roles=("b1", "q1", "q2", "b2", "q3", "q4"),
    leptons=(),
    leptonic=(False, False),
    particles=_sides("top1 w1 b1 q1 q2", "top2 w2 b2 q3 q4"),
    sums={
        "w1": ("q1", "q2"),
        "w2": ("q3", "q4"),
        "top1": ("w1", "b1"),
        "top2": ("w2", "b2"),
        "ttbar": ("top1", "top2"),
    },
    parts={"top1": ("b1", "q1", "q2"), "top2": ("b2", "q3", "q4")},
    twins=True,
    labels={"top1": "Harder top", "top2": "Softer top", "w1": "Harder top's W"},
    lepton_cause="has_lepton",
)

DILEPTON = Topology(
    name="dilepton",
    title="dilepton",
    roles=("b", "antib"),
    leptons=("lepton_plus", "lepton_minus"),
    leptonic=(True, True),
    particles=_sides(
        "top w_plus b lepton_plus neutrino", "antitop w_minus antib lepton_minus antineutrino"
    ),
    parts={"b": ("b",), "antib": ("antib",)},
    labels={"top": "Top", "antitop": "Antitop"},
    lepton_cause="no_lepton_pair",
)

TOPOLOGIES = {topology.name: topology for topology in (LJETS, HADRONIC, DILEPTON)}


def topology_named(name: str) -> Topology:
    if name not in TOPOLOGIES:
        raise ValueError(f"unknown channel {name!r}; choose from {', '.join(TOPOLOGIES)}")
    return TOPOLOGIES[name]
