var x[2]
minimize 2 x[0]
