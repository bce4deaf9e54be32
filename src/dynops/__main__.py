"""`python -m dynops` is the `dynops` command."""

from dynops.cli.main import main

main()
