"""Each kernel that the simulator ran compiles, with the types that it ran on, and does not spill."""

import pickle
import re
from pathlib import Path

import pytest

import nbops
from tests.gpu.devices import LAUNCHES

NOTES = [pickle.loads(path.read_bytes()) for path in sorted(Path(LAUNCHES).iterdir())]
DECLARATION = re.compile(r"^ *@(?:\w+\.)?kernel\(.*\)\n *def (\w+)", re.MULTILINE)


@pytest.mark.parametrize("note", NOTES, ids=lambda note: note["label"])
def test_compiles_and_does_not_spill(note, assemble):
    kernel = pickle.loads(note["kernel"])
    for built in assemble(kernel.function, note["types"], launch_bounds=(kernel.threads, kernel.resident)):
        print(built.target, built.registers, "registers,", built.stack, "bytes of stack")
        assert built.spills == 0
        # An array that is indexed at run time goes on the stack, which is as slow as a spill.
        assert built.stack == 0


def test_every_kernel_was_run():
    root = Path(nbops.__file__).parents[1]
    declared = {
        (".".join(path.relative_to(root).with_suffix("").parts), name)
        for path in [*root.glob("nbops/**/_cuda/*.py"), *root.glob("nbops/_gpu/*.py")]
        for name in DECLARATION.findall(path.read_text())
    }
    assert declared == {note["place"] for note in NOTES}


def test_every_kernel_of_floats_was_run_in_both_precisions():
    double, single = (
        {n["place"] for n in NOTES if f"array(float{bits}" in str(n["types"]).lower()} for bits in (64, 32)
    )
    # Partial sums have 64 bits, whatever their items have.
    assert double - single == {("nbops._gpu.folds", "fold_partials")}
