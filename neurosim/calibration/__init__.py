"""A chip's energy prices, fitted to runs that were measured on a board."""
