"""The engine for host memory: kernels that Numba compiles, with the metric's term inlined."""
