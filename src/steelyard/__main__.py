from steelyard.cli.app import main

main()
