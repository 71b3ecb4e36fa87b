"""Sweeps: many backtests that one file describes, each saved as it ends."""
