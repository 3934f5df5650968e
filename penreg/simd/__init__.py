"""What compiled code shares: eight numbers at a time in vector registers, and loops over them.

The eight are usually one number for each of eight lambdas. Only kernels can call these functions.

A *lane* is one of the eight places. A *panel* is an array with a row of eight lanes for each entry
of eight vectors. A *block* is eight rows of a panel.
"""
