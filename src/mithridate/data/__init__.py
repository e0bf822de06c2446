"""Readers: files in, NumPy arrays out.

Import the module that you need. Nothing is gathered here, because DuckDB and scikit-learn are
slow to import and a worker needs neither.
"""
