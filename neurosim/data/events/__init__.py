"""Event recordings: their file formats, and their binning into steps."""
