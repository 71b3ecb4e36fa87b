"""Errors, layered settings and atomic file writes."""
