"""The loops behind the distributions."""
