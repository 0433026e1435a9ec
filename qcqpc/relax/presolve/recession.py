"""Find the rows that bind nothing, because an entry of G in them can grow without limit.

If nothing holds G_jj back, then row j of every feasible slack matrix is zero, and the entries G_ij
are free. This is why linear bounds do not bound a ReLU or a product. Such a relaxation is often
unbounded with no improving ray, which no iteration could find.
"""

from __future__ import annotations

import numpy as np

from qcqpc.qcqp.arrays import Bools
from qcqpc.qcqp.rows import Sense
from qcqpc.relax.presolve.table import Table
from qcqpc.relax.presolve.triplets import marked


def idle_functions(table: Table) -> Bools:
    """Mark the functions whose multiplier must be 0. If the objective is one, there is no dual."""
    idle = np.zeros(table.count, dtype=bool)
    if table.too_long().any():
        return idle
    entries = table.entries().summed()
    entries = entries.where(entries.columns > 0)
    keys, key = np.unique(entries.columns, return_inverse=True)
    i, j = np.divmod(keys, table.width)
    senses = table.senses[entries.rows]
    is_two_sided = senses > Sense.AT_MOST
    while not idle[0]:
        live = ~idle[entries.rows]
        held_above = marked(key[live & (is_two_sided | (entries.values > 0))], len(keys))
        held_below = marked(key[live & (is_two_sided | (entries.values < 0))], len(keys))
        is_loose = ~marked(j[(i == j) & held_above], table.width)
        is_loose[0] = False
        is_free = (is_loose[i] | is_loose[j]) & (i != j)
        is_private = np.bincount(key[live], minlength=len(keys)) == 1
        escapes = is_free & (~held_above | ~held_below | is_private) | (i == j) & is_loose[j]
        freed = live & escapes[key] & (senses < Sense.HEAD)
        if not freed.any():
            break
        idle[entries.rows[freed]] = True
    return idle
