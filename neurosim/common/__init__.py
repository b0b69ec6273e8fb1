"""What every package needs and none owns: array types, files, digests, the plot style and messages."""
