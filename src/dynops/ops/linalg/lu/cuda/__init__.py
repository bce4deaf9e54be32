"""What the GPU's eliminations share. Each one lies with the operators that use it."""
