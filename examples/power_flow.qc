# AC optimal power flow: meet the loads of a four-bus network at the least cost of generation.
# Quantities are per unit, and the voltage at a bus is e + j f.
#
# Each param has one entry for a line or for a bus. For your own network, replace them as in
#   --set 'demand=load("grid.npz", "demand")'
param start = [0, 0, 1, 2]
param end = [1, 2, 3, 3]
param impedance = [0.02 + 0.08j, 0.03 + 0.10j, 0.02 + 0.06j, 0.04 + 0.12j]

param demand = [0, 0.9 + 0.3j, 1.1 + 0.4j, 0.3 + 0.1j]
param p_max = [2, 0, 0, 1.2]
param q_max = [1.5, 0, 0, 0.8]
param price = [20, 0, 0, 14]
param v_min = 0.95
param v_max = 1.05

param n = len(demand)
param incidence = eye(n)[start] - eye(n)[end]
param Y = incidence.T @ diag(1 / impedance) @ incidence

# Bus 0 is the reference, at the angle 0.
var e0 in box(v_min, v_max)
var e_rest[n - 1]
var f_rest[n - 1]
let e = concatenate([[e0], e_rest])
let f = concatenate([[0], f_rest])

# The current into the network is Y (e + j f), and the power is voltage times its conjugate.
let current_re = real(Y) @ e - imag(Y) @ f
let current_im = imag(Y) @ e + real(Y) @ f
let p = e * current_re + f * current_im + real(demand)
let q = f * current_re - e * current_im + imag(demand)

param plants = nonzero(p_max)[0]
param others = nonzero(p_max == 0)[0]
active: 0 <= p[plants] <= p_max[plants]
reactive: -q_max[plants] <= q[plants] <= q_max[plants]
active_balance: p[others] == 0
reactive_balance: q[others] == 0
volts: v_min**2 <= e_rest**2 + f_rest**2 <= v_max**2

minimize price @ p
