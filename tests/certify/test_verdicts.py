"""Verdicts, counterexamples, certificates and radii, against enumeration and onnxruntime."""

import json

import numpy as np
import pytest

import qcqpc as qc
from tests.certify.networks import Study, classifier

REGIONS = [(2, None), (2, (-1, 1)), (np.inf, None), (np.inf, (-1, 1))]
FIRST_WINS = [(np.eye(2), np.zeros(2))]  # The class is the larger entry.


@pytest.mark.parametrize(("norm", "clip"), REGIONS)
def test_verdicts_agree_with_enumeration(study, tmp_path, norm, clip):
    proofs = tmp_path / "proofs"
    result = qc.certify(*study.arrays, norm=norm, radius=0.4, clip=clip, certificates=proofs)
    assert [row.verdict for row in result.rows] == study.verdicts(norm, 0.4, clip)
    assert min(result.safe, result.unsafe) >= 2
    assert result.rows[1].stage == "misclassified"
    assert len(result.counterexamples) == result.unsafe
    for index, x in result.counterexamples.items():
        study.net.assert_breaks(x, study.X[index], study.y[index], norm, 0.4, clip)
    assert len(list(proofs.iterdir())) == result.safe
    for row in (row for row in result.rows if row.verdict == "safe"):
        assert qc.check(study.net.path, proofs / f"{row.index}.json")
        assert row.margin > 0


@pytest.mark.parametrize("norm", [2, np.inf])
def test_radii_on_either_side_of_the_true_one(study, norm):
    for row in (0, 2, 3):
        true = study.net.true_radius(study.X[row], study.y[row], norm)
        for factor, verdict in ((0.999, "safe"), (1.001, "unsafe")):
            result = qc.certify(*study.arrays, norm=norm, radius=factor * true, rows=row)
            assert result.rows[0].verdict == verdict


def test_images_keep_their_shape_and_margins_hold_on_samples(tmp_path):
    study = Study.make(tmp_path, 6, (18, 8, 6, 3), shape=(1, 2, 3, 3))
    result = qc.certify(study.net.path, study.X, study.y[:, None].astype(float), radius=0.5)
    assert result.safe >= 1
    assert result.unsafe >= 2
    steps = np.random.default_rng(0).normal(size=(200, 18))
    steps *= 0.5 / np.linalg.norm(steps, axis=1)[:, None]
    for row in result.rows:
        scores = study.net.scores(study.X[row.index].ravel() + steps)
        leads = scores[:, [row.label]] - np.delete(scores, row.label, axis=1)
        assert leads.min() >= row.margin - 1e-4
    for index, x in result.counterexamples.items():
        assert x.shape == (2, 3, 3)
        study.net.assert_breaks(x, study.X[index], study.y[index], 2, 0.5)


def test_a_tie_on_the_boundary_is_unsafe_and_one_just_beyond_is_not(tmp_path):
    net = classifier(tmp_path, FIRST_WINS)
    tie = qc.certify(net.path, [1, 0], 0, norm="inf", radius=0.5)
    assert tie.counterexamples[0].tolist() == [0.5, 0.5]
    # The box that is rounded outward holds the tie, but the true ball does not.
    for norm, distance in ((np.inf, 0.5), (2, 0.5**0.5)):
        radius = np.nextafter(distance, 0)
        assert not qc.certify(net.path, [1, 0], 0, norm=norm, radius=radius, time_limit=0.3).unsafe


@pytest.mark.parametrize("norm", [2, np.inf])
def test_radius_zero_gives_the_clean_accuracy(study, norm):
    result = qc.certify(*study.arrays, norm=norm, radius=0, rows="0:4")
    assert [row.verdict for row in result.rows] == ["safe", "unsafe", "safe", "safe"]


def test_a_narrow_spike_is_not_called_safe(tmp_path):
    hat = [(np.array([[1, 0]] * 3), -np.array([4095, 4096, 4097]) / 2**14)]
    net = classifier(tmp_path, [*hat, (np.array([[0, 0, 0], [1, -2, 1]]) * 2**15, [1, 0])])
    for norm in (2, np.inf):
        result = qc.certify(net.path, [0.1, 0], 0, norm=norm, radius=0.7)
        net.assert_breaks(result.counterexamples[0], [0.1, 0], 0, norm, 0.7)


def test_a_nnet_file(tmp_path):
    header = "2,2,2,2,\n2,2,2,\n0,\n-9,-9,\n9,9,\n0,0,0,\n1,1,1,\n"
    (tmp_path / "net.nnet").write_text(header + "1,0,\n0,1,\n0,\n0,\n" * 2)
    found = qc.max_radius(tmp_path / "net.nnet", [2, 1], 0)
    assert 0.7 <= found.safe < 0.5**0.5 <= found.unsafe <= 0.71


def test_no_time_leaves_all_but_the_misclassified_unknown(study):
    result = qc.certify(*study.arrays, radius=0.01, time_limit=0, rows=range(3))
    assert [row.verdict for row in result.rows] == ["unknown", "unsafe", "unknown"]
    assert result.complete


def test_a_certificate_does_not_prove_a_larger_radius(study, tmp_path):
    qc.certify(*study.arrays, radius=0.01, rows=0, certificates=tmp_path)
    document = json.loads((tmp_path / "0.json").read_text())
    document["claim"]["radius"] = 10
    (tmp_path / "0.json").write_text(json.dumps(document))
    assert not qc.check(study.net.path, tmp_path / "0.json")


@pytest.mark.parametrize(("norm", "clip"), REGIONS)
def test_the_search_brackets_the_true_radius(study, tmp_path, norm, clip):
    found = qc.max_radius(*study.arrays, rows=2, norm=norm, clip=clip, certificates=tmp_path)
    true = study.net.true_radius(study.X[2], study.y[2], norm, clip)
    assert 0.99 * found.unsafe <= found.safe < true <= found.unsafe + 1e-9
    study.net.assert_breaks(found.counterexample, study.X[2], study.y[2], norm, found.unsafe, clip)
    assert repr(found.safe) in qc.check(study.net.path, tmp_path / "2.json").statement


def test_the_search_on_a_misclassified_input(study):
    found = qc.max_radius(study.net.path, np.float32(study.X[1]), study.y[1])
    assert (found.safe, found.unsafe, found.trials) == (None, 0, 1)
    assert "misclassified" in str(found)
    assert qc.max_radius(*study.arrays, rows=1).unsafe < 1e-6  # This centre is no float32.


def test_the_search_ends_when_the_whole_clip_is_safe(tmp_path):
    net = classifier(tmp_path, [(np.eye(2), [5, 0])])
    found = qc.max_radius(net.path, [0.5, 0.5], 0, norm="inf", clip=(0, 1))
    assert found.safe >= 0.5
    assert found.unsafe is None
