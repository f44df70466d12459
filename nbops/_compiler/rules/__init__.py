"""How each kind of step becomes terms."""
