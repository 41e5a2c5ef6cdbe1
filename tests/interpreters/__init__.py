"""Long checks of the interpreters, against each other and against others' code."""
