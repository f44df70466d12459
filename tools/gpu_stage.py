"""Run one stage of `make gpu` within a limit of time. Run again, it goes on from where it stopped."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each worker holds about a gigabyte of the device for its contexts.
WORKERS = min(os.cpu_count(), 16)
# Time for pytest to print its summary after an interrupt.
GRACE_S = 10
OUT_OF_TIME = 124


def pytest(path, workers):
    options = f"-p tests.gpu.journal --numprocesses {workers} --dist worksteal --tb short --show-capture no"
    return ["-m", "pytest", path, *options.split()]


#: A stage's steps, each of which takes `--journal`.
STAGES = {
    "smoke": {"smoke": pytest("tests/gpu/test_smoke.py", WORKERS), "benchmark": ["-m", "asv_bench.gpu"]},
    "tests": {"tests": pytest("tests/gpu", WORKERS)},
    "giant": {"giant": pytest("tests/gpu/giant.py", 1)},
}


def run(arguments, deadline):
    """The exit status of Python. It runs in a group of its own, which ends with it or at the deadline."""
    if time.monotonic() >= deadline - GRACE_S:
        return OUT_OF_TIME
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    # Warnings are pytest's to judge, and the workers already fill the cores.
    settings = {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "PYTHONWARNINGS": "", "OMP_NUM_THREADS": "1"}
    child = subprocess.Popen(
        [sys.executable, *arguments], cwd=ROOT, env=os.environ | settings, process_group=0
    )
    try:
        return child.wait(deadline - GRACE_S - time.monotonic())
    except subprocess.TimeoutExpired:
        child.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_S)
        return OUT_OF_TIME
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def run_steps(steps, journals, deadline):
    """A step that fails does not stop the next. The journals stay until every step has passed."""
    journals.mkdir(parents=True, exist_ok=True)
    paths = {name: journals.resolve() / f"{name}.txt" for name in steps}
    statuses = {name: run([*steps[name], f"--journal={paths[name]}"], deadline) for name in steps}
    for name, status in statuses.items():
        print(f"{name}:", {0: "passed", OUT_OF_TIME: "out of time"}.get(status, "failed"))
    if any(statuses.values()):
        print(f"Run this stage again for what failed or is left. {journals} lists what is done.")
        return 1
    for path in paths.values():
        path.unlink(missing_ok=True)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("--seconds", type=float, default=540, help="the limit of time")
    parser.add_argument(
        "--journals", type=Path, default=ROOT / "out" / "gpu", help="the folder of what is done"
    )
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers end too
    if status := run(["tools/gpu_environment.py"], deadline):
        sys.exit("The check of the environment ran out of time" if status == OUT_OF_TIME else 1)
    sys.exit(run_steps(STAGES[options.stage], options.journals, deadline))
