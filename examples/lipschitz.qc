# A bound on the Lipschitz constant of a ReLU network, in the Euclidean norm: it is the square
# root of this model's bound. The relaxation is LipSDP-Neuron, of Fazlyab and others.
#
# For a MATLAB cell array of weight matrices:  --set 'weights=load("weights.mat")'
param weights = [
    [[1.0, -0.5], [0.4, 0.9], [-0.8, 0.3]],
    [[0.7, -1.1, 0.2], [0.5, 0.6, -0.9], [-0.3, 0.8, 1.0]],
    [[1.2, -0.7, 0.4], [0.1, 0.9, -0.6]],
]

# The variables are differences between the network's values at two inputs, so biases cancel.
var dx[weights[0].shape[1]] in ball(0, 1)
let change = dx

for W in weights[:-1] {
    # A ReLU passes on between none and all of a difference. Neither `relu` nor `cut slope`
    # holds for differences.
    var dy[len(W)]
    sector: dy * (dy - W @ change) <= 0
    let change = dy
}

maximize sum_squares(weights[-1] @ change)
