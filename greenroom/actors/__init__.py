"""The running system: mailboxes, supervision, the actors, and the handle that callers hold."""
