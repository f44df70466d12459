"""`scan`: the public loop, the trace of its body, its derivatives, and its native loops."""
