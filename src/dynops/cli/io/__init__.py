"""The commands' own input and output: matrix files, output folders, plots and the terminal."""
