"""What a run reports, as typed values and as a file."""
