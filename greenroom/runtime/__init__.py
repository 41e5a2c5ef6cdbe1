"""The rules, without waiting: every module here decides from values that it is handed."""
