"""The page backend for an NVIDIA card. Start at `backend`. Importing any module here loads CUDA."""
