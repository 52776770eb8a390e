from csan.cli import main

main()
