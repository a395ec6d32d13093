from kernelgate.cli.main import main

main()
