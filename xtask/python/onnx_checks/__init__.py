"""What holds the ONNX importer to ONNX's own tests, to PyTorch and to ONNX Runtime."""
