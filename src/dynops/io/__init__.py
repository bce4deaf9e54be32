"""Reading recordings, from sound files and from `.npy` files. `sound.py` chooses the reader."""
