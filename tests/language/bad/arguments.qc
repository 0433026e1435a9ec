var x[2] in ball(1)
