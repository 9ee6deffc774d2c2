from cotal_manager.main import main

main()
