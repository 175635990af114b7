"""The hot operations. Each is plain PyTorch; `x_kernels.py` holds the Triton versions of those in `x.py`."""
