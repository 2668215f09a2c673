"""MadGraph's Les Houches files: their MLM settings, and pieces to shower in parallel."""

import gzip
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ttonnx.files import blaming

_MAX_HEADER_LINES = 200_000
_SURVEYED_EVENTS = 10_000


def _blocks(path: Path) -> Iterator[str]:
    """The header, then each event."""
    opener = gzip.open if path.suffix == ".gz" else open
    with blaming(path), opener(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
        lines: list[str] = []
        for line in stream:
            tag = line.strip()
            if tag.startswith("</LesHouchesEvents"):
                return
            if tag:
                lines.append(line.rstrip() + "\n")
            if tag.startswith(("</init>", "</event>")):
                yield "".join(lines)
                lines = []
            if len(lines) > _MAX_HEADER_LINES:
                break
        raise ValueError("not a whole Les Houches event file: </LesHouchesEvents> is missing")


def pieces(path: Path, size: int) -> Iterator[str]:
    """Whole files of `size` events. Skipping would not do: a veto makes Pythia read further."""
    blocks = _blocks(path)
    header = next(blocks, "")
    while events := list(islice(blocks, size)):
        yield "".join([header, *events, "</LesHouchesEvents>\n"])


def matching_settings(path: Path) -> dict[str, object]:
    """Pythia's MLM settings as MadGraph would choose them, from the run card in the header."""
    blocks = _blocks(path)
    with blaming(path):
        header = next(blocks, "")
        if "<LesHouchesEvents" not in header:
            raise ValueError("not a Les Houches event file")
        card = {
            key.lower(): value for value, key in re.findall(r"^\s*(\S+)\s*=\s*(\w+)", header, re.M)
        }

        def number(key: str, default: float) -> float:
            return float(card.get(key, str(default)).lower().replace("d", "e"))

        flavours = int(number("maxjetflavor", 4))
        extra = {_extra_partons(event, flavours) for event in islice(blocks, _SURVEYED_EVENTS)}
        if not extra:
            raise ValueError("it holds no events")
        if number("ickkw", 0) == 0 and len(extra) == 1:
            return {}
        if number("ickkw", 0) != 1 or number("xqcut", 0) <= 0:
            raise ValueError(
                "events with extra partons need MLM matching: set ickkw = 1 and xqcut in MadGraph"
            )
        return {
            "JetMatching:merge": "on",
            "JetMatching:scheme": 1,
            "JetMatching:setMad": "off",
            "JetMatching:jetAlgorithm": 2,
            "JetMatching:slowJetPower": 1,
            "JetMatching:coneRadius": 1.0,
            "JetMatching:etaJetMax": 1000.0,
            "JetMatching:qCut": 1.5 * number("xqcut", 0),
            "JetMatching:nQmatch": flavours,
            "JetMatching:clFact": number("alpsfact", 1),
            "JetMatching:nJetMax": max(extra),
        }


def _extra_partons(event: str, flavours: int) -> int:
    """Light quarks and gluons that come straight from the incoming partons."""
    _, summary, *lines = event[event.index("<event") :].splitlines()
    particles = [list(map(int, line.split()[:3])) for line in lines[: int(summary.split()[0])]]
    return sum(
        status == 1 and mother in (1, 2) and (abs(pdg) <= flavours or pdg == 21)
        for pdg, status, mother in particles
    )
