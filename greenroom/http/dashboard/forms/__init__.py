"""What forms share: finding a person's edits, noticing collisions, and acting only once."""
