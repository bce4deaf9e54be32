"""Reading recordings, from sound files and from `.npy` files. Nothing here is public yet."""
