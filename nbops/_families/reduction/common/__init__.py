"""The reductions that several subjects share: along axes, over segments and over ragged rows."""
