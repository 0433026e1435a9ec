var x[2] in box([0, 3], [1, 2])
