param W = load("absent.npy")
