"""Memories and procedures: how they are learnt, screened, reviewed and ranked."""
