"""The engine for CUDA tensors. It traces an update on symbols, and generates one kernel from it.

Only `compiler` and `device_functions` import Triton, and nothing imports them before a CUDA tensor
arrives.
"""
