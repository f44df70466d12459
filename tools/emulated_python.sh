#!/bin/sh
# Runs the Arm build of Python that lies beside it, under QEMU. `make test-arm` puts it there.
bin=$(dirname "$0")
exec qemu-aarch64 -cpu neoverse-n1 -L "$bin/../aarch64-conda-linux-gnu/sysroot" -0 "$0" "$bin/python3.12" "$@"
