"""The families of ops. Each is a driver that runs a declared kernel from Python, in `@njit` and on a GPU."""
