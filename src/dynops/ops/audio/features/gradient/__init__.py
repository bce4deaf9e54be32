"""The backward pass of the feature operators, from their filtered rows to the signal.

It is one pass over the frames. Each is transformed again, its bins are *pulled back* from a
gradient for its rows to one for its spectrum, and that is inverted, windowed and added to its
neighbours. A spectrum lives only as long as its tile.

That sum is the gradient for the padded signal. Its *ends* are the parts before and after the signal
itself. A last step adds each of their samples to the one that it copied, and undoes any
pre-emphasis. A variable `by_x` holds the gradient for `x`.
"""
