"""Apps as the server sees them: their descriptions, and the reads of their functions."""
