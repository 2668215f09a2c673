"""From trained weights to one ONNX file."""
