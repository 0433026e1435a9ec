var x[2] in ellipsoid([0, 0], [[1, 2], [2, 1]])
