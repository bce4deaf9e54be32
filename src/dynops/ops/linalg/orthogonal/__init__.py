"""What the orthogonal decompositions share: reflections, rotations, and their operators."""
