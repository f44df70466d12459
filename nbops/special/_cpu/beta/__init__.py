"""The incomplete beta function, its derivatives and its inverse. `tail` chooses among the methods."""
