"""ONNX files: what they declare, their session in onnxruntime, and their form in torch."""
