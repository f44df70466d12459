"""The most that a call has allocated at once, its result included.

asv's own `peakmem_` gives the size of the whole process, in which Numba would hide a kernel's share.
"""

from asv_bench.scaling import peak_bytes
from tests.test_cases import arguments

from . import table


def declare(case):
    passes = table.passes_of(case)

    def track(size, which):
        call = passes[which](case, arguments(case, table.scale_for(case, size)))
        call()  # loads the kernels
        return peak_bytes(call)

    params = {"log10_size": table.sizes_of(case), "pass": list(passes)}
    table.declare(globals(), case.name, track, params, unit="bytes")


for case in table.CASES:
    declare(case)
