"""The discrete families."""
