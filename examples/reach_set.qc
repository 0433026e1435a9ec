# Where can a system be after one step under a neural controller? Here it is a double integrator,
# with a position and a velocity. `solve` bounds the next state in one direction, and `verify`
# proves that it stays within limits.
#
# For another direction:  --set 'direction=[0, -1]'
param A = [[1, 0.5], [0, 1]]
param B = [[0.125], [0.5]]
param lower = [0.5, -0.5]
param upper = [1.5, 0.5]
param direction = [0, 1]
param limit = [2, 1.1]

# The controller has one hidden layer, and its actuator saturates.
param W0 = [[0.9, 1.3], [-0.7, -1.1], [0.4, -0.6], [1.2, 0.2]]
param b0 = [-0.6, 0.5, -0.3, -1.1]
param W1 = [[-0.8, 0.9, 0.2, -0.3]]
param b1 = [-0.4]
param u_max = 1

var x[len(A)] in box(lower, upper)
let hidden = relu(W0 @ x + b0)
let u = clip(W1 @ hidden + b1, -u_max, u_max)
let next = A @ x + B @ u

cut triangle
cut slope

maximize direction @ next
verify within_limits: next in box(-limit, limit)
