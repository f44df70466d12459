import re
import subprocess
from types import SimpleNamespace

import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from numba.cuda import compiler, dispatcher

CAPABILITIES = (9, 0), (8, 0)


def most(what, report):
    return max(map(int, re.findall(rf"(\d+) {what}", report)))


@pytest.fixture
def assemble(monkeypatch, tmp_path):
    """`assemble(function, types)` yields the PTX for each capability, and ptxas's account of it."""
    # A device function asks for the current device as it is compiled.
    device = SimpleNamespace(compute_capability=min(CAPABILITIES))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: device)
    ptxas, source = find_nvidia_binary_utility("ptxas"), tmp_path / "kernel.ptx"

    def assemble(function, types, **options):
        # The first half of `compile_ptx`, which takes most of the time and is the same for every target.
        library, _ = compiler._compile_pyfunc_with_fixup(
            function, types, device=False, abi="numba", cc=device.compute_capability, **options
        )
        for capability in CAPABILITIES:
            ptx, target = library.get_asm_str(cc=capability), "sm_{}{}".format(*capability)
            assert f".target {target}" in ptx
            source.write_text(ptx)
            done = subprocess.run(
                [ptxas, "-v", "-arch", target, source, "-o", tmp_path / "cubin"],
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
            yield SimpleNamespace(
                ptx=ptx,
                target=target,
                spills=most("bytes spill stores", done.stderr),
                stack=most("bytes stack frame", done.stderr),
                registers=most("registers", done.stderr),
            )

    return assemble
