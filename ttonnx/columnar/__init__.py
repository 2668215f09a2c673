"""Awkward arrays in, the record out."""
