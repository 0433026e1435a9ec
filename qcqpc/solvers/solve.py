"""Solve the Shor relaxation of a QCQP."""

from __future__ import annotations

import time

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from qcqpc.conic.solution import Progress, Settings, Solution, Status
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.problem import QCQP
from qcqpc.qcqp.quadratics import Quadratics


def solve_relaxation(qcqp: QCQP, settings: Settings = Settings()) -> Solution:  # noqa: B008
    """Minimise M_0•G subject to `qcqp.rows`, G_00 = 1 and G ⪰ 0."""
    if settings.solver != "native":
        from qcqpc.solvers.external import solve_external

        return solve_external(qcqp, settings)
    q, n = Quadratics.stack([qcqp.objective, qcqp.rows.functions]), qcqp.width
    m = len(q)
    F = np.vstack([np.eye(1, n), q.linear.mid.toarray(), q.forms.mid.toarray()])
    a = np.r_[np.zeros(m + 1, int), q.left + m + 1]
    c = np.r_[np.arange(m + 1), q.right + m + 1]
    W = sp.block_diag([sp.eye_array(1), sp.hstack([sp.eye_array(m), q.weights.mid])]).tocsr()
    norms = np.linalg.norm(F, axis=1)
    size = abs(W) @ (norms[a] * norms[c])
    size[size == 0] = 1
    W = sp.diags_array(1 / size) @ W
    W0, W = W[[1]], W[np.r_[0, 2 : m + 1]]
    used = np.flatnonzero(abs(W).sum(axis=0) * norms[a] * norms[c])
    C = (F[a].T * W0.toarray()[0]) @ F[c]
    C = (C + C.T) / 2
    A, B, W = F[a[used]], F[c[used]], W[:, used]
    b, ineq = np.eye(1, m)[0], np.r_[False, ~qcqp.rows.is_equality]

    def apply(X: Floats) -> Floats:
        return np.asarray(W @ np.einsum("ij,ij->i", A @ ((X + X.T) / 2), B))

    def adjoint(y: Floats) -> Floats:
        S = (A.T * (W.T @ y)) @ B
        return np.asarray(S + S.T) / 2

    def reach(X: Floats, dX: Floats, s: Floats, ds: Floats) -> float:
        least = la.eigh(dX, X, eigvals_only=True, subset_by_index=[0, 0])[0]
        return float(1 / max(-least, (-ds / s).max(initial=1e-9)))

    X, Z, y = 100 * np.eye(n), np.eye(n), np.zeros(m)
    s, z = np.full(ineq.sum(), 100.0), np.ones(ineq.sum())
    status, best = Status.NUMERICAL_TROUBLE, (np.inf, X, y)
    for step in range(100):
        rp, Rd, rd = b - apply(X), C + adjoint(y) - Z, y[ineq] - z
        rp[ineq] -= s
        primal, dual = np.vdot(C, X) * size[1], -y[0] * size[1]
        gap = abs(primal - dual) / max(1, abs(dual))
        error = max(gap, abs(rp).max(), abs(Rd).max(), abs(rd).max(initial=0))
        best = min(best, (error, X, y), key=lambda t: t[0])
        if settings.progress:
            settings.progress(Progress(step, primal, dual, error))
        if error < settings.tolerance:
            break
        if time.monotonic() > settings.deadline:
            status = Status.TIME_LIMIT
            break
        if -y[0] > 1e9:
            ray = np.maximum(y, np.where(ineq, 0, -np.inf))[1:] / size[2:] / -y[0]
            return Solution(Status.INFEASIBLE, np.inf, np.inf, ray, None, step)
        if np.trace(X) > 1e13:
            return Solution(Status.UNBOUNDED, -np.inf, -np.inf, None, None, step)
        try:
            Zi, mu = la.inv(Z), (np.vdot(X, Z) + s @ z) / (n + len(s))
            Zi = (Zi + Zi.T) / 2
            AX, AZ = A @ X, A @ Zi
            K = (AX @ B.T) * (AZ @ B.T).T
            K = K + K.T + (AX @ A.T) * (B @ Zi @ B.T) + (B @ X @ B.T) * (AZ @ A.T)
            H = W @ (W @ K).T / 4
            H[ineq, ineq] += s / z
            H[np.diag_indices(m)] = H.diagonal() * (1 + 1e-14) + 1e-30
            lu = la.lu_factor(H)
            T, t = -X, -s
            for _ in range(2):
                rhs = apply(T - X @ Rd @ Zi) - rp
                rhs[ineq] += t - s * rd / z
                dy = la.lu_solve(lu, rhs)
                dZ, dz = Rd + adjoint(dy), rd + dy[ineq]
                dX, ds = T - X @ dZ @ Zi, t - s * dz / z
                dX = (dX + dX.T) / 2
                p, d = min(1, 0.9 * reach(X, dX, s, ds)), min(1, 0.9 * reach(Z, dZ, z, dz))
                after = np.vdot(X + p * dX, Z + d * dZ) + (s + p * ds) @ (z + d * dz)
                target = mu * min(1, after / (n + len(s)) / mu) ** 2
                T, t = (target * np.eye(n) - dX @ dZ) @ Zi - X, (target - ds * dz) / z - s
        except (la.LinAlgError, ValueError):
            break
        X, s, y, Z, z = X + p * dX, s + p * ds, y + d * dy, Z + d * dZ, z + d * dz
    error, X, y = best
    if error < max(1e-5, settings.tolerance):
        status = Status.SOLVED
    values, vectors = la.eigh(X)
    multipliers = np.maximum(y, np.where(ineq, 0, -np.inf))[1:] * size[1] / size[2:]
    gram = vectors * np.sqrt(np.maximum(values, 0))
    return Solution(
        status, float(np.vdot(C, X) * size[1]), float(-y[0] * size[1]), multipliers, gram, step
    )
