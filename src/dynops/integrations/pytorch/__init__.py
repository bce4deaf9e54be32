"""Every operator as a `torch.library` operator, with shapes, batching and gradients."""
