"""How loops become machine code and run on every core. The SIMD vocabulary is in `simd`."""

# ruff: noqa: F401
from nbops._backend.compile import helper, inline, kernel
from nbops._backend.lanewise import Arrays, Formula, Loop, lanewise, load_operands, store_results
from nbops._backend.members import locate
from nbops._backend.scalars import on_scalars
from nbops._backend.threads import (
    get_num_threads,
    in_background,
    run_chunks,
    set_num_threads,
    single_threaded,
    stop_if_abandoned,
)
