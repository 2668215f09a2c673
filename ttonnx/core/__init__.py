"""Channels, four-vectors, and events as flat and dense arrays. It imports no other folder."""
