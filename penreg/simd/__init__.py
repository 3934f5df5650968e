"""What compiled code shares: eight numbers at a time in vector registers, and loops over them.

The eight are usually one number for each of eight lambdas. Only kernels can call these functions.
"""
