"""What each release stored and offered, one folder for each. A folder never changes."""
