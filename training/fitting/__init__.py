"""From a Sample to trained weights."""
