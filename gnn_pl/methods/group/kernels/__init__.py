"""The group network's compiled kernels, for the CPU with numba and for a GPU with Triton."""
