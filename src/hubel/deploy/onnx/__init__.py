"""The verified ONNX export, and its int8 quantization."""
