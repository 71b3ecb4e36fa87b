"""Pretraining of the seasonal backbone on synthetic workloads. This package needs torch."""
