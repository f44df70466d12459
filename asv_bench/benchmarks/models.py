"""The value and gradient of each whole model, with and without `jit`; and the time to compile it."""

import functools

from asv_bench.models import MODELS, censored_student_t
from asv_bench.whole_models import first_call, ours, plainly

from . import table

MAKERS = {"jit": ours, "plain": plainly}


def declare(name, model):
    def prepare(how):
        f, points = MAKERS[how](model)
        return functools.partial(f, points[0])

    def track():
        return min(first_call(*ours(model)) for _ in range(3))

    table.declare_timing(globals(), name, prepare, {"how": list(MAKERS)})
    table.declare(globals(), f"compile {name}", track, {}, unit="seconds")


for name, (model, _) in MODELS.items():
    declare(name, model)
declare("Censored Student-t, 400 rows", censored_student_t)
