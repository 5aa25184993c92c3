"""The built-in kernels. Each job has one, which serves every format and both arithmetics."""
