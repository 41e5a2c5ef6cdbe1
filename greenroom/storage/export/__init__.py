"""Reading a workspace's rows out, and writing an export's rows in."""
