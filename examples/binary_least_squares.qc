# Recover a signal of plus and minus ones from noisy linear measurements y = A s + noise, as a
# receiver with several antennas does. With little noise the relaxation tends to be exact.
#
# For your own data:  --set 'A=load("channel.csv")' --set 'y=load("received.csv")'
param A = [
    [ 0.7, -2.8,  1.0, -1.0, -1.7,  0.3],
    [ 0.7, -0.4, -1.1,  0.0, -0.1,  1.4],
    [ 0.7,  0.2,  1.1, -0.2, -0.9,  0.6],
    [ 0.6, -0.2, -0.8,  0.2, -2.5,  0.7],
    [ 0.5, -1.6,  0.1, -1.0,  0.8, -2.0],
    [-0.9,  0.7,  1.2, -2.2, -0.5,  0.3],
    [-0.6,  1.6, -1.2,  0.4, -1.0,  1.4],
    [ 0.0, -0.4, -1.7,  1.7,  0.8,  0.8],
]
param y = [0.5, 1.0, -2.9, -2.1, 3.1, -4.6, -4.3, 3.3]

var s[A.shape[1]] in {-1, 1}
let residual = A @ s - y

minimize sum_squares(residual)
