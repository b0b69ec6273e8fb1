"""Running one network on many designs."""
