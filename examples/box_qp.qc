# A quadratic that is neither convex nor concave, maximised over the unit box.
# Add `cut rlt` for the McCormick inequalities, which close most of the relaxation's gap.
#
# For a BoxQP instance (a line with n, a line with c, then Q):  --set 'file="spar020-100-1.in"'
param file = "data/box_qp.in"
param table = load(file)
param c = table[0]
param Q = table[1:]

# `box` writes x * (x - 1) <= 0. With the linear 0 <= x <= 1, the relaxation would be unbounded.
var x[len(c)] in box(0, 1)

maximize x @ Q @ x / 2 + c @ x
