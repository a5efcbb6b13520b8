"""The three implementations of `base.Engine`: Numba kernels, Array API code and Triton kernels."""
