"""Training, tuning, export and simulation. Imported as `ttonnx.training`."""
