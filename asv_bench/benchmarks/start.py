"""What a new interpreter waits for: the import, and the import with a first call."""

import subprocess
import sys

FIRST_CALLS = {
    "betainc": "from nbops.special import betainc; betainc(2.0, 3.0, [0.25, 0.5])",
    "grad of betainc": "import nbops.special; nbops.grad(nbops.special.betainc)(2.0, 3.0, 0.5)",
    "solve": "from nbops.linalg import solve; solve([[2.0, 1.0], [1.0, 3.0]], [1.0, 2.0])",
}
EMPTY_CACHE = "import os, tempfile; os.environ['NBOPS_CACHE_DIR'] = tempfile.mkdtemp(dir='.')"

rounds, repeat, warmup_time, timeout = 1, (2, 5, 5.0), 0, 300


def timeraw_import():
    return "import nbops.numpy", "import numba"


timeraw_import.pretty_name = "import nbops.numpy, after numba"


class ImportAndCall:
    params = (list(FIRST_CALLS),)
    param_names = ("call",)

    def timeraw_cold(self, call):
        return FIRST_CALLS[call], EMPTY_CACHE

    def timeraw_warm(self, call):
        # asv asks for the text before each sample, and does not time the asking.
        subprocess.run([sys.executable, "-c", FIRST_CALLS[call]], check=True)
        return FIRST_CALLS[call]

    timeraw_cold.pretty_name = "import and call, cold"
    timeraw_warm.pretty_name = "import and call, warm"
