"""A batch of square matrices, as every operator of the family sees it."""
