"""The worst errors against high-precision references, on hard inputs."""

from asv_bench.errors import MEASURES

from . import table


def declare(measure):
    def track(*values):
        return measure.worst(*values)

    table.declare(globals(), measure.title, track, measure.params, unit=measure.unit)


for measure in MEASURES:
    declare(measure)
