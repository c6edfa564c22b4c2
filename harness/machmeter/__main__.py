from machmeter.cli import main

main()
