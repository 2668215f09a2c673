import gzip
import os
import shutil

import awkward as ak
import pytest
import uproot
from helpers import EXAMPLE, invoke, nanoevents

import ttonnx
from ttonnx.training.simulation import lhe

HEADER = '<LesHouchesEvents version="3.0">\n<header>\n{}\n</header>\n<init>\n2212 2212\n</init>\n'


def lhe_file(path, card, extra_gluons, end="</LesHouchesEvents>\n"):
    def event(gluons):
        particles = [
            "21 -1 0 0",
            "21 -1 0 0",
            "6 2 1 2",
            "-6 1 1 2",
            "5 1 3 3",
            "2 1 3 3",
            *["21 1 1 2"] * gluons,
        ]
        return f"<event>\n{len(particles)} 1 1.0\n" + "\n".join(particles) + "\n</event>\n"

    path.write_text(HEADER.format(card) + "".join(map(event, extra_gluons)) + end)
    return path


def test_matching_follows_madgraphs_run_card(tmp_path):
    card = " 1 = ickkw ! MLM\n 2.0d1 = xqcut\n 5 = maxjetflavor"
    settings = lhe.matching_settings(lhe_file(tmp_path / "a.lhe", card, [0, 1, 0]))
    assert [settings[f"JetMatching:{key}"] for key in ("qCut", "nJetMax", "nQmatch")] == [30, 1, 5]
    assert lhe.matching_settings(lhe_file(tmp_path / "b.lhe", "0 = ickkw", [0, 0])) == {}
    with pytest.raises(ValueError, match=r"c\.lhe.*need MLM matching"):
        lhe.matching_settings(lhe_file(tmp_path / "c.lhe", "0 = ickkw", [0, 1]))
    with pytest.raises(ValueError, match=r"d\.lhe.*not a whole"):
        lhe.matching_settings(lhe_file(tmp_path / "d.lhe", card, [0, 1], end=""))


def test_pieces_hold_each_event_once(tmp_path):
    pieces = list(lhe.pieces(lhe_file(tmp_path / "a.lhe", "", [0] * 5), 2))
    assert [(piece.count("<init>"), piece.count("<event>")) for piece in pieces] == [
        (1, 2),
        (1, 2),
        (1, 1),
    ]


def test_comments_compression_and_joined_files(tmp_path):
    card = "# 1 = ickkw\n!9 = xqcut\n<!--\n 1 = ickkw\n</init>\n-->\n 0 = ickkw\n#1 = ickkw"
    text = lhe_file(tmp_path / "a.lhe", card, [0] * 3).read_bytes()
    (path := tmp_path / "joined.LHE.GZ").write_bytes(
        gzip.compress(text.rstrip()) + gzip.compress(text)
    )
    assert lhe.matching_settings(path) == {}
    assert [(p.count("<LesHouchesEvents"), p.count("<event>")) for p in lhe.pieces(path, 2)] == [
        (1, 2),
        (1, 1),
    ] * 2
    other = lhe_file(tmp_path / "b.lhe", "1 = ickkw\n20 = xqcut", [0])
    other.write_bytes(text + other.read_bytes())
    with pytest.raises(ValueError, match=r"b\.lhe.*different matching"):
        list(lhe.pieces(other, 2))


@pytest.mark.parametrize(
    ("card", "weight"),
    [
        ("<!-- file generated with POWHEG-BOX-V2 -->", "1.0"),
        ("PYTHIA8 = parton_shower", "1.0"),
        ("", "-1.0"),
    ],
)
def test_next_to_leading_order_events_are_refused(card, weight, tmp_path):
    path = lhe_file(tmp_path / "nlo.lhe", card, [1, 1])
    path.write_text(path.read_text().replace(" 1 1.0", f" 1 {weight}"))
    with pytest.raises(ValueError, match=r"nlo\.lhe.*next-to-leading"):
        lhe.matching_settings(path)


def test_without_delphes_it_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    invoke(
        "simulate",
        "--events",
        5,
        "-o",
        tmp_path / "new.root",
        fails=["conda install -c conda-forge delphes"],
    )
    assert not list(tmp_path.iterdir())


needs_delphes = pytest.mark.skipif(
    not shutil.which("DelphesPythia8") and not os.getenv("TTONNX_REQUIRE_DELPHES"),
    reason="needs conda-forge's delphes on the PATH",
)


@needs_delphes
@pytest.mark.parametrize(("channel", "card"), [("hadronic", "CMS"), ("dilepton", "HLLHC")])
def test_other_channels_and_a_card_that_filters_its_particles(channel, card, tmp_path):
    path = tmp_path / "new.root"
    invoke("simulate", "--events", 8, "--channel", channel, "--card", card, "--fast", "-o", path)
    events = ttonnx.attach(nanoevents(path), channel)
    assert len(ak.drop_none(ttonnx.match(events.Jet, events.GenPart, channel))) == 8
    assert len(ak.drop_none(events.TTbar)) >= 7


@needs_delphes
def test_simulated_events_look_like_the_example(tmp_path):
    path = tmp_path / "new.root"
    invoke("simulate", "--events", 25, "--top-mass", 180, "--fast", "--workers", 2, "-o", path)
    assert set(uproot.open(path)["Events"].keys()) == set(uproot.open(EXAMPLE)["Events"].keys())
    events = ttonnx.attach(nanoevents(path))
    assert len(set(events.event)) == len(ak.drop_none(events.TTbar)) == 25
    assert ak.mean(events.GenPart.mass[:, 0]) == pytest.approx(180, abs=3)
    assert ak.all(abs(events.GenPart[:, 3].parent.parent.pdgId) == 6)
    assert set(
        ak.flatten(ak.concatenate([events.Muon.charge, events.Electron.charge], axis=1))
    ) == {-1, 1}
