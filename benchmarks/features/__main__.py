from benchmarks.features.table import main

main()
