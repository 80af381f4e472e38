"""The CUDA backend: the raw kernels of kernels/, launched through CuPy. Only runtime.py imports CuPy."""
