from spoofcell_referee.cli import main

main()
