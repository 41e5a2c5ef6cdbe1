"""Greenroom as others' clients and generators see it."""
