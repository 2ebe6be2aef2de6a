"""Converts Python, NumPy, pandas, Polars, Arrow and PyTorch objects to the codecs' input types."""
