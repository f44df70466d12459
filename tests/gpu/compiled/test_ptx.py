"""Each kernel that the emulator ran assembles, from the same IR, and does not spill."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from numba.cuda.cudadrv import nvvm

import nbops
from tests.gpu.devices import LAUNCHES

NOTES = [json.loads(path.read_text()) for path in sorted(Path(LAUNCHES).glob("*.json"))]
DECLARATION = re.compile(r"^ *@(?:\w+\.)?kernel\(.*\)\n *def (\w+)", re.MULTILINE)


def most(what, report):
    return max(map(int, re.findall(rf"(\d+) {what}", report)))


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("note", NOTES, ids=lambda note: note["name"])
def test_assembles_and_does_not_spill(note, capability, tmp_path):
    modules = json.loads(Path(note["ir"]).read_text())
    source, target = tmp_path / "kernel.ptx", f"sm_{capability}"
    source.write_bytes(nvvm.compile_ir(modules, arch=f"compute_{capability}", opt=3).strip(b"\0"))
    assert f".target {target}" in source.read_text()
    command = [find_nvidia_binary_utility("ptxas"), "-v", "-arch", target, source, "-o", tmp_path / "cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    print(note["types"], done.stderr)
    assert done.returncode == 0
    assert most("bytes spill stores", done.stderr) == 0
    # An array that is indexed at run time goes on the stack, which is as slow as a spill.
    assert most("bytes stack frame", done.stderr) == 0


def test_every_kernel_was_run():
    root = Path(nbops.__file__).parents[1]
    declared = {
        ".".join([*path.relative_to(root).with_suffix("").parts, name])
        for path in root.glob("nbops/**/*.py")
        for name in DECLARATION.findall(path.read_text())
    }
    assert declared == {note["name"] for note in NOTES}


def test_every_kernel_of_floats_was_run_in_both_precisions():
    double, single = ({n["name"] for n in NOTES if f"Array(float{bits}" in n["types"]} for bits in (64, 32))
    assert not double - single
