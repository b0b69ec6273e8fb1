"""Populations and projections, and their import from other tools."""
