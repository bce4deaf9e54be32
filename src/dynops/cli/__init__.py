"""The command line: one file for each command, with the file readers and plots beside them."""
