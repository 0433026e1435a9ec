# Wahba's problem: find the rotation that best carries some points onto their noisy images.
# Each point is a row, in two or three dimensions.
#
# For your own data:  --set 'points=load("before.csv")' --set 'images=load("after.csv")'
param points = [
    [ 1.0,  0.0, 0.0],
    [ 0.0,  1.0, 0.0],
    [ 0.0,  0.0, 1.0],
    [ 0.6, -0.8, 0.0],
    [-0.5,  0.5, 0.7],
]
param images = [
    [ 0.46,  0.32, 0.84],
    [-0.69,  0.70, 0.08],
    [-0.56, -0.53, 0.58],
    [ 0.78, -0.41, 0.42],
    [-0.95, -0.20, 0.03],
]
param d = points.shape[1]

# `rotations` has rows for handedness as well as orthogonality, so a reflection cannot win.
var R[d, d] in rotations
let errors = points @ R.T - images

minimize sum_squares(errors)
