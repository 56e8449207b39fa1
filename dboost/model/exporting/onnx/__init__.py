"""Export to ONNX. Start at `writer.py`."""
