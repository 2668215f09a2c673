"""Training, tuning, export and simulation. Imported as `ttonnx.training`."""

import os

# Set before TensorFlow loads, or its start-up notices bury our messages.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Off by default without AVX-512, though it makes triplet's small products twice as fast there too.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
