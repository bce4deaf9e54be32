"""The matrix product.

Every strategy sums in one order, so that they all give the same bits. K is cut into chunks of
`CHUNK`, or half that if complex. Within a chunk, products are added one by one, from zero, with a
fused multiply-add. The chunks' sums are then added in turn.
"""
