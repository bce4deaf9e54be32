"""The command line: `commands/` has the commands, and `io/` the files that they read and write."""
