"""`ttonnx evaluate`: outcomes, then metrics, then plots and a report from the metrics alone."""
