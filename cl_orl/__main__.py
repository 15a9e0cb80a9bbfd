from cl_orl.cli.main import main

main()
