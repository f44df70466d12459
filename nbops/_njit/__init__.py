"""What a call inside a user's `@njit` function is compiled from."""
