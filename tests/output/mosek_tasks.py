"""Solve what MOSEK reads from a file with Clarabel, since only MOSEK's solver needs a licence."""

import cvxpy as cp
import mosek
import numpy as np


def optimum(path):
    with mosek.Task() as task:
        task.readdata(str(path))
        x = cp.Variable(max(task.getnumvar(), 1))
        sides = [task.getdimbarvarj(j) for j in range(task.getnumbarvar())]
        bars = [cp.Variable((side, side), PSD=True) for side in sides]
        constraints = [
            c for j in range(task.getnumvar()) for c in _bounded(x[j], *task.getvarbound(j))
        ]
        if count := task.getnumcon():
            rows = _affine(count, x, task.getatrip(), bars, task.getbarablocktriplet()[1:])
            constraints += [
                c for i in range(count) for c in _bounded(rows[i], *task.getconbound(i))
            ]
        if count := task.getnumafe():
            rows = _affine(count, x, task.getafeftrip(), bars, task.getafebarfblocktriplet()[1:])
            rows = rows + np.array(task.getafegslice(0, count))
            for k in range(task.getnumacc()):
                part = rows[np.array(task.getaccafeidxlist(k))] - np.array(task.getaccb(k))
                constraints.append(_in_domain(part, task.getdomaintype(task.getaccdomain(k))))
        assert task.getnumcone() == 0
        c, (count, *bar_c) = np.array(task.getc()), task.getbarcblocktriplet()
        linear = (np.zeros(len(c), int), np.arange(len(c)), c)
        value = _affine(1, x, linear, bars, [np.zeros(count, int), *bar_c])[0] + task.getcfix()
        goal = cp.Minimize if task.getobjsense() == mosek.objsense.minimize else cp.Maximize
        return cp.Problem(goal(value), constraints).solve("CLARABEL")


def _affine(count, x, triplets, bars, bar_entries):
    A = np.zeros((count, x.size))
    for i, j, value in zip(*triplets, strict=True):
        A[i, j] = value
    tables = [np.zeros((count, *bar.shape)) for bar in bars]
    for i, j, row, column, value in zip(*bar_entries, strict=True):
        tables[j][i, row, column] = tables[j][i, column, row] = value
    pairs = zip(tables, bars, strict=True)
    return A @ x + sum(table.reshape(count, -1) @ cp.vec(bar, order="C") for table, bar in pairs)


def _bounded(value, key, lower, upper):
    keys = mosek.boundkey
    if key == keys.fx:
        return [value == lower]
    return [value >= lower] * (key in (keys.lo, keys.ra)) + [value <= upper] * (
        key in (keys.up, keys.ra)
    )


def _in_domain(part, kind):
    if kind == mosek.domaintype.rzero:
        return part == 0
    if kind == mosek.domaintype.rminus:
        return part <= 0
    if kind == mosek.domaintype.quadratic_cone:
        return cp.SOC(part[0], part[1:])
    assert kind == mosek.domaintype.svec_psd_cone
    side = int(np.sqrt(2 * part.size))
    i, j = np.triu_indices(side)  # The lower triangle by columns, √2 times off the diagonal.
    spread, k = np.zeros((side, side, part.size)), np.arange(part.size)
    spread[i, j, k] = spread[j, i, k] = np.where(i == j, 1, 0.5**0.5)
    return cp.reshape(spread.reshape(side**2, -1) @ part, (side, side), order="C") >> 0
