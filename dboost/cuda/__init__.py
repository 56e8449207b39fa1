"""Kernels for NVIDIA cards, and the means to run them.

`card` is the interface that training uses, and the only module here that loads nothing of CUDA. `kernel` says how
the kernels are written. They take all their arithmetic from `dboost.kernels`, so a card gives the CPU's bits.
"""
