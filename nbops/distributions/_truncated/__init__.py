"""A scalar distribution, given that its value lies between two bounds."""
