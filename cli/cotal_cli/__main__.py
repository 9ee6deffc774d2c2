from cotal_cli.main import main

main()
