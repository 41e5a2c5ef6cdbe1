"""What a batch or a function can ask to have written."""
