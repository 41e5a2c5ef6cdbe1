"""Text, JSON and errors as a person should see them."""
