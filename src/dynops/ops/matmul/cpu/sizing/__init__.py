"""When each strategy can compute a product, and how it sizes its tiles and buffers.

Each strategy has a function from a `Job` to its `Tiles`. That returns None if the strategy cannot
compute the product, or would be hopeless at it. `choice.py` takes the fastest of the others.

`Tiles` are the threads' units of work, whereas `tile` or `full` is the shape of a microkernel.
"""
