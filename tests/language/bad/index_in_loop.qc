var x[1000]
for i in range(1000) {
    x[i] <= x[i + 1]
}
