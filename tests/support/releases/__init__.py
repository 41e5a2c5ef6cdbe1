"""Earlier releases: their code, the data that they stored, and what they offered to programs."""
