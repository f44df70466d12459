import re
import subprocess
from types import SimpleNamespace

import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda
from numba.cuda import dispatcher


@pytest.fixture
def assemble(monkeypatch, tmp_path):
    """`assemble(function, types, capability)` gives the PTX and ptxas's account of it, with no GPU."""

    def assemble(function, types, capability, **options):
        # A device function asks for the current device as it is compiled.
        monkeypatch.setattr(
            dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=capability)
        )
        ptx, _ = cuda.compile_ptx(function, types, cc=capability, **options)
        (source := tmp_path / "kernel.ptx").write_text(ptx)
        target = "sm_{}{}".format(*capability)
        command = [
            find_nvidia_binary_utility("ptxas"),
            "-v",
            "-arch",
            target,
            source,
            "-o",
            tmp_path / "cubin",
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

        def most(what):
            return max(map(int, re.findall(rf"(\d+) {what}", done.stderr)))

        return SimpleNamespace(
            ptx=ptx,
            spills=most("bytes spill stores"),
            stack=most("bytes stack frame"),
            registers=most("registers"),
        )

    return assemble
