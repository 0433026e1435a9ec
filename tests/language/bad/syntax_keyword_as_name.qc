param in = 3
