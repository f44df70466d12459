"""The public names are the promised ones, and each is documented."""

import ast
import inspect
import pickle
import re
import textwrap

import pytest

from tools import list_public
from tools.list_public import MODULES, PINNED, ROOT, Entry, entries, is_ours

#: It needs Dask, so tests/interop checks it.
OPTIONAL = "nbops.interop.dask"
HEADINGS = ["", "Parameters", "Returns", "Raises", "Warns", "Notes", "Examples"]
MAIN_NAMES = """
    grad value_and_grad vjp jacobian hessian hvp custom_vjp check_grads betainc betaincinv logsumexp softmax
    solve inv lu_factor cholesky solve_toeplitz solve_tridiagonal repeat segment_sum top_k gather_nd
    Toeplitz Circulant Ragged to_dense from_dense NegativeBinomial Categorical StudentT key
"""


def check_names(module):
    promised = [line for line in PINNED.read_text("utf-8").splitlines() if line.startswith(f"{module}: ")]
    assert list_public.pinned_lines(module) == promised, "to promise these, run tools/list_public.py --pin"


def check_docstrings(module):
    documented = (e for e in entries(module) if is_ours(e.value) or isinstance(e.value, property))
    assert [f"{entry.name} {fault}" for entry in documented for fault in faults(entry)] == []


def check_pickles(module):
    for name, value in entries(module):
        if is_ours(value) and "." not in name:
            assert value.__module__ in MODULES
            assert pickle.loads(pickle.dumps(value)) is value


CHECKS = [check_names, check_docstrings, check_pickles]


def sections(doc):
    """A NumPy-style docstring by its headings, with the summary under ""."""
    summary, *rest = re.split(r"^(\w+)\n-{3,}\n", doc, flags=re.MULTILINE)
    return {heading: text.strip("\n") for heading, text in zip(["", *rest[::2]], [summary, *rest[1::2]])}


def items(section):
    """The (names, type, description) of each item in a section such as Parameters."""
    for head, description in re.findall(r"^(\S.*)((?:\n    .*)*)", section, re.MULTILINE):
        names, _, kind = head.partition(" : ")
        yield names, kind, " ".join(description.split())


def faults(entry):
    parts = sections(entry.doc)
    if not parts[""].endswith("."):
        yield "has no summary"
    if list(parts) != [heading for heading in HEADINGS if heading in parts]:
        yield f"has the sections {list(parts)[1:]}"
    if entry.name in MAIN_NAMES.split() and "Examples" not in parts:
        yield "has no example"
    mirrors_numpy = f"`numpy.{entry.name.rpartition('.')[2]}`" in parts[""] and "Parameters" not in parts
    if entry.signature is None or mirrors_numpy:
        return
    parameters = sorted(entry.signature.parameters)
    listed = [n.strip("*") for names, *_ in items(parts.get("Parameters", "")) for n in names.split(", ")]
    if sorted(listed) != parameters:
        yield f"describes {listed}, but takes {parameters}"
    is_class = inspect.isclass(entry.value)
    # Without arguments it is described as a property is, by its summary.
    gives_something = not is_class and inspect.signature(entry.value).return_annotation is not None
    if parameters and gives_something and "Returns" not in parts:
        yield "has no Returns"
    raised = {name for name, *_ in items(parts.get("Raises", ""))}
    for name in raised_by(entry.value.__init__ if is_class else entry.value) - raised:
        yield f"does not say that it raises {name}"


def raised_by(function):
    """The exceptions in its own `raise` statements, and not those of a function that it returns."""
    body = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].body
    nodes = [node for part in body if not isinstance(part, ast.FunctionDef) for node in ast.walk(part)]
    names = {node.exc.func.id for node in nodes if isinstance(node, ast.Raise)}
    return {"TypeError" if name == "GradientLostError" else name for name in names}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("module", [name for name in MODULES if name != OPTIONAL])
def test_module(module, check):
    check(module)


def test_no_other_module_looks_public():
    paths = [path.relative_to(ROOT).with_suffix("") for path in (ROOT / "nbops").rglob("*.py")]
    names = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    visible = {name for name in names if "._" not in name and not name.startswith("nbops.autodiff")}
    assert visible == {*MODULES, "nbops.interop"}


def test_a_poor_docstring_is_found():
    def key(x, axis):
        """No full stop

        Raises
        ------
        TypeError

        Parameters
        ----------
        x, dim
        """
        raise ValueError(x, axis)

    key.__module__ = "nbops"
    assert list(faults(Entry("key", key))) == [
        "has no summary",
        "has the sections ['Raises', 'Parameters']",
        "has no example",
        "describes ['x', 'dim'], but takes ['axis', 'x']",
        "has no Returns",
        "does not say that it raises ValueError",
    ]
