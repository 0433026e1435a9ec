"""Small classifiers, and answers about them that owe nothing to qcqpc."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product
from pathlib import Path

import numpy as np
import onnxruntime

from tests.files.graphs import op, saved


@dataclass
class Classifier:
    path: Path
    layers: list
    shape: tuple

    def scores(self, points):
        session = onnxruntime.InferenceSession(self.path, providers=["CPUExecutionProvider"])
        feeds = [{"x": np.float32(x).reshape(self.shape)} for x in points]
        return np.array([session.run(None, feed)[0].ravel() for feed in feeds])

    def exact_scores(self, x):
        h = fractions(x)
        for k, (W, b) in enumerate(self.layers):
            h = fractions(W).reshape(W.shape) @ (np.maximum(h, 0) if k else h) + fractions(b)
        return h

    def true_radius(self, centre, label, norm, clip=None):
        """The distance to the nearest loss, for two inputs and one hidden layer.

        Each activation pattern and rival class gives a polygon A x + c ≤ 0, whose nearest point is
        the centre, the nearest point of a side's line, or a corner.
        """
        (W, b), (V, d) = [(W.astype(float), b.astype(float)) for W, b in self.layers]
        low, high = clip or (-1e6, 1e6)
        best = np.inf
        for pattern, rival in product(product([0, 1], repeat=len(b)), range(len(d))):
            if rival == label:
                continue
            signs, lead = 1 - 2 * np.array(pattern), (V[label] - V[rival]) * pattern
            A = np.vstack([signs[:, None] * W, lead @ W, np.eye(2), -np.eye(2)])
            c = np.r_[signs * b, lead @ b + d[label] - d[rival], -high, -high, low, low]
            ways = A if norm == 2 else np.sign(A)
            steps = (A @ centre + c) / np.maximum((A * ways).sum(axis=1), 1e-300)
            pairs = np.array(list(combinations(range(len(A)), 2)))
            pairs = pairs[abs(np.linalg.det(A[pairs])) > 1e-12]
            corners = np.linalg.solve(A[pairs], -c[pairs][..., None])[..., 0]
            points = np.vstack([centre, centre - steps[:, None] * ways, corners])
            inside = points[(points @ A.T + c <= 1e-9).all(axis=1)]
            best = min([best, *np.linalg.norm(inside - centre, norm, axis=1)])
        return best

    def assert_breaks(self, x, centre, label, norm, radius, clip=None):
        step = fractions(x) - fractions(centre)
        if norm == 2:
            assert step @ step <= Fraction(radius) ** 2
        else:
            assert abs(step).max() <= Fraction(radius)
        assert np.array_equal(x, x.astype(np.float32))
        assert clip is None or clip[0] <= x.min() <= x.max() <= clip[1]
        for scores in (self.exact_scores(x), self.scores([x])[0]):
            assert np.delete(scores, label).max() >= scores[label]


def fractions(x):
    return np.array([Fraction(float(entry)) for entry in np.ravel(x)])


def classifier(folder, layers, shape=None):
    layers = [(np.float32(W), np.float32(b)) for W, b in layers]
    shape, h = shape or (1, layers[0][0].shape[1]), op("Flatten", "x")
    for k, (W, b) in enumerate(layers):
        h = op("Gemm", op("Relu", h) if k else h, W, b, transB=1)
    folder.mkdir(exist_ok=True)
    return Classifier(saved(folder, h, shape), layers, shape)


def random_classifier(folder, widths, seed=0, shape=None):
    rng = np.random.default_rng(seed)
    sizes = zip(widths[1:], widths, strict=False)
    layers = [(rng.normal(size=size), 0.3 * rng.normal(size=size[0])) for size in sizes]
    return classifier(folder, layers, shape)


@dataclass
class Study:
    """A classifier with a data set, in files. Row 1 is misclassified."""

    net: Classifier
    X: np.ndarray
    y: np.ndarray

    @staticmethod
    def make(folder, count=12, widths=(2, 5, 3), seed=3, shape=None):
        net = random_classifier(folder, widths, seed, shape)
        X = np.random.default_rng(seed).uniform(-1, 1, (count, *net.shape[1:]))
        y = net.scores(X).argmax(axis=1)
        y[1] = (y[1] + 1) % widths[-1]
        np.save(folder / "X.npy", X)
        np.save(folder / "y.npy", y)
        return Study(net, X, y)

    @property
    def arrays(self):
        return self.net.path, self.X, self.y

    def command(self, *options):
        folder = self.net.path.parent
        files = [self.net.path, "--inputs", folder / "X.npy", "--labels", folder / "y.npy"]
        return ["certify", *map(str, [*files, *options])]

    def verdicts(self, norm, radius, clip=None):
        pairs = zip(self.X, self.y, strict=True)
        radii = [self.net.true_radius(x, label, norm, clip) for x, label in pairs]
        return ["safe" if true > radius else "unsafe" for true in radii]
