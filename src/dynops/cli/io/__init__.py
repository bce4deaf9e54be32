"""Reading and writing the files and the terminal."""
