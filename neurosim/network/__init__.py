"""Populations and projections, and their import from NIR."""
