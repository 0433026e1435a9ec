var x
for i in range(10000) {
    for j in range(10000) { x <= i + j }
}
