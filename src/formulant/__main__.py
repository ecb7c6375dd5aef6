from formulant.cli import main

main()
