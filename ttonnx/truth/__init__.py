"""Generator truth: decay chains, their match to jets, and labelled samples."""
