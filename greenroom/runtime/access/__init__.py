"""Who is asking and what they may do: accounts, keys, policy, audit and usage."""
