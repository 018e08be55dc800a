from triad_server.cli.main import main

main()
