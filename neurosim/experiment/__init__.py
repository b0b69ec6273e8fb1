"""The way through: load, deploy, map, simulate, price."""
