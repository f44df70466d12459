"""A user's program beside a copy of nbops, which can be changed between runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbops


class Installation:
    def __init__(self, folder, program):
        self.folder = folder
        shutil.copytree(Path(nbops.__file__).parent, folder / "nbops")
        (folder / "user.py").write_text(program)

    def append(self, path, line):
        with (self.folder / "nbops" / path).open("a") as file:
            print(line, file=file)

    def turn_erf_into_erfc(self):
        self.append("special/__init__.py", "erf = erfc")

    def run(self, *arguments):
        settings = {"NUMBA_CACHE_DIR": str(self.folder / "cache")}
        command = [sys.executable, "-Werror", self.folder / "user.py", *arguments]
        return subprocess.check_output(command, env=os.environ | settings, text=True).strip()
