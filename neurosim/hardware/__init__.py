"""A chip as data: the YAML schema, its units and the presets."""
