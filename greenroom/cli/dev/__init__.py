"""`greenroom dev`: a project served from its own folder, and deployed whenever it is saved."""
