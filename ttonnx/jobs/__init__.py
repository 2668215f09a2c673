"""Work over many files: the coffea processor, `ttonnx run`, and dask."""
