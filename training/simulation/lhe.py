"""Les Houches files: their matching settings, and pieces to shower in parallel."""

import gzip
import re
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

from ttonnx.core.errors import naming

_MAX_BLOCK_LINES = 200_000
_SURVEYED_EVENTS = 10_000
_NLO_HEADER = re.compile(
    r"\bPOWHEG\b|powheg\.input|<montecarlomasses|^[^#!\n]*=\s*parton_shower", re.M | re.I
)
_NLO_EVENT = re.compile(r"^\s*#\s*(aMCatNLO|rwgt)", re.M)
_TOP, _GLUON = 6, 21


def _events(path: Path) -> Iterator[tuple[str, str]]:
    """Each event with the header that it belongs to; files that were joined have several."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with naming(path), opener(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
        header, lines, is_whole, in_comment = "", list[str](), False, False
        for line in stream:
            tag = line.strip().lstrip("\ufeff")
            was_in_comment = in_comment
            if "<!--" in tag or "-->" in tag:
                in_comment = tag.rfind("<!--") > tag.rfind("-->")
            if not tag or (header and (was_in_comment or tag.startswith("<!--"))):
                continue
            is_whole, tag = False, "" if was_in_comment else tag
            if tag.startswith("</LesHouchesEvents"):
                # A file that ends without a newline runs into the next one.
                header, lines, is_whole = "", [tag.partition(">")[2]], not tag.partition(">")[2]
                continue
            if header and tag.startswith("<LesHouchesEvents"):
                break
            lines.append(line.rstrip().lstrip("\ufeff") + "\n")
            if tag.startswith("</init>"):
                header, lines = "".join(lines), []
            elif tag.startswith("</event>"):
                yield header, "".join(lines)
                lines = []
            if len(lines) > _MAX_BLOCK_LINES:
                break
        if not is_whole:
            raise ValueError("not a whole Les Houches event file: </LesHouchesEvents> is missing")


def pieces(path: Path, size: int) -> Iterator[str]:
    """Whole files of `size` events. Skipping would not do: a veto makes Pythia read further."""
    first = None
    for header, group in groupby(_events(path), itemgetter(0)):
        with naming(path):
            _refuse_nlo(header, [])
            if (card := _run_card(header)) != (first := first or card):
                raise ValueError("it joins files with different matching settings")
        events = map(itemgetter(1), group)
        while piece := list(islice(events, size)):
            yield "".join([header, *piece, "</LesHouchesEvents>\n"])


def _run_card(header: str) -> dict[str, float]:
    active = re.sub(r"<!--.*?-->", "", header, flags=re.S)
    card = {
        key.lower(): value for value, key in re.findall(r"^\s*([^\s#!]+)\s*=\s*(\w+)", active, re.M)
    }
    defaults = {"ickkw": 0, "xqcut": 0, "maxjetflavor": 4, "alpsfact": 1}
    return {
        key: float(card.get(key, str(usual)).lower().replace("d", "e"))
        for key, usual in defaults.items()
    }


def _refuse_nlo(header: str, events: list[str]) -> None:
    negative = any(
        float(_lines(event)[0].split()[2].lower().replace("d", "e")) < 0 for event in events
    )
    if _NLO_HEADER.search(header) or negative or any(map(_NLO_EVENT.search, events)):
        raise ValueError(
            "its events are next-to-leading order (POWHEG or MC@NLO), which a leading-order shower "
            "would count twice: shower them with your generator's own settings, and train on the "
            "Delphes file"
        )


def matching_settings(path: Path) -> dict[str, object]:
    """Pythia's MLM settings as MadGraph would choose them, from the run card in the header."""
    surveyed = list(islice(_events(path), _SURVEYED_EVENTS))
    with naming(path):
        if not surveyed:
            raise ValueError("it holds no events")
        header, events = surveyed[0][0], [event for _, event in surveyed]
        if "<LesHouchesEvents" not in header:
            raise ValueError("not a Les Houches event file")
        _refuse_nlo(header, events)
        card = _run_card(header)
        extra = {_extra_partons(event, int(card["maxjetflavor"])) for event in events} - {None}
        if not extra:
            raise ValueError("none of its events lists two top quarks")
        if card["ickkw"] == 0 and len(extra) == 1:
            return {}
        if card["ickkw"] != 1 or card["xqcut"] <= 0:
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
            "JetMatching:qCut": 1.5 * card["xqcut"],
            "JetMatching:nQmatch": int(card["maxjetflavor"]),
            "JetMatching:clFact": card["alpsfact"],
            "JetMatching:nJetMax": max(filter(None, extra), default=0),
        }


def _lines(event: str) -> list[str]:
    """Its summary, then its particles."""
    _, summary, *lines = event[event.index("<event") :].splitlines()
    return [summary, *lines[: int(summary.split()[0])]]


def _extra_partons(event: str, flavours: int) -> int | None:
    """Light quarks and gluons that come straight from the incoming partons.

    None if a top is too far off its shell to be listed, since its daughters then seem to.
    """
    particles = [list(map(int, line.split()[:3])) for line in _lines(event)[1:]]
    if sum(abs(pdg) == _TOP for pdg, _, _ in particles) < 2:
        return None
    return sum(
        status == 1 and mother in (1, 2) and (abs(pdg) <= flavours or pdg == _GLUON)
        for pdg, status, mother in particles
    )
