"""A whole elementwise op: its formula, its derivative, its public function and its case."""

from nbops._backend import inline
from nbops._core import portable
from nbops._families.elementwise import apply_elementwise, elementwise
from tests.cases import Case


@inline
def formula(x):
    return x / (1 + abs(x))


def derivative(x):
    return (1 + abs(x)) ** -2


op = elementwise("softsign", formula, derivative)


@portable(op)
def softsign(x, out=None):
    """x / (1 + |x|), which rises from -1 to 1."""
    return apply_elementwise(op, x=x, out=out)


CASES = [
    Case(
        "softsign",
        softsign,
        lambda x: x / (1 + abs(x)),
        lambda rng, n: [rng.normal(size=n)],
        wrt=(0,),
        gpu=True,
    )
]
