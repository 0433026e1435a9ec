from qcqpc.cli import main

main()
