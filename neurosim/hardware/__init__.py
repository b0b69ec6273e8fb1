"""A chip as data: its YAML, its quantities and presets, and what its cores store."""
