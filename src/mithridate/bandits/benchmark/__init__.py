"""Numbered benchmarks: fixed audits whose reference results ship in the package."""
