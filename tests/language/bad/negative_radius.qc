var x[2] in ball([0, 0], -0.5)
