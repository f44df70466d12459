# Each command makes its own virtual environment under .venvs/ on first use.
PYTHON ?= python3
PYTEST = -m pytest --numprocesses auto --dist worksteal

.PHONY: test test-cuda test-interop gpu demo docs lint bench install-check
.PHONY: test-bounds test-avx2 test-generic test-python test-oldest test-interop-oldest test-arm test-large
.PHONY: gpu-smoke gpu-tests gpu-giant dashboard continuous bench-check always
.PRECIOUS: .venvs/%/ready

test: .venvs/test/ready
	.venvs/test/bin/python $(PYTEST)

# The same tests under other conditions. Each compiles every kernel anew, so CI leaves them out.
test-bounds: export NUMBA_BOUNDSCHECK = 1
test-avx2: export NUMBA_CPU_NAME = haswell
test-avx2: export NUMBA_CPU_FEATURES = +avx,+avx2,+fma
test-generic: export NUMBA_CPU_NAME = generic
test-bounds test-avx2 test-generic: .venvs/test/ready
	.venvs/test/bin/python $(PYTEST)

# For example, make test-python PYTHON=python3.13
test-python:
	$(PYTHON) -m venv --clear .venvs/python
	.venvs/python/bin/python -m pip install --quiet --editable ".[test]"
	.venvs/python/bin/python $(PYTEST)

test-oldest: OLDEST = $(shell sed -nE 's/^ +(numba|numpy|scipy)>=([0-9.]+).*/\1==\2/p' setup.cfg)
test-oldest:
	$(PYTHON) -m venv --clear .venvs/oldest
	.venvs/oldest/bin/python -m pip install --quiet --editable ".[test]" $(OLDEST)
	.venvs/oldest/bin/python $(PYTEST)

test-interop-oldest: OLDEST = $(shell sed -nE 's/^ +(jax|torch)>=/\1==/p' setup.cfg)
test-interop-oldest:
	$(PYTHON) -m venv --clear .venvs/oldest-bridges
	.venvs/oldest-bridges/bin/python -m pip install --quiet --editable ".[bridges]" $(OLDEST)
	.venvs/oldest-bridges/bin/python $(PYTEST) --no-skips tests/interop

# On x86, with micromamba and qemu-aarch64. Emulation is slow, so ARM_TESTS are those that write machine code.
test-arm: ARM_TESTS ?= tests/backend tests/compiler
test-arm: export NUMBA_CPU_NAME = neoverse-n1
test-arm: export NUMBA_CPU_FEATURES = +neon,+fp-armv8,+lse
test-arm: .venvs/arm/bin/emulated
	PYTHONPATH=$(CURDIR) .venvs/arm/bin/emulated $(PYTEST) $(ARM_TESTS)

# The script takes the place of `python`, also for the processes that tests start.
.venvs/arm/bin/emulated: setup.cfg
	rm -rf .venvs/arm
	CONDA_OVERRIDE_GLIBC=2.28 micromamba create --yes --quiet --no-pyc --prefix $(CURDIR)/.venvs/arm \
	    --platform linux-aarch64 --channel conda-forge python=3.12 sysroot_linux-aarch64=2.28 libstdcxx
	$(PYTHON) -m pip install --quiet --no-compile --target .venvs/arm/lib/python3.12/site-packages \
	    --only-binary :all: --python-version 3.12 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
	    $(shell sed -nE "s/^ +((numba|numpy|scipy)>=.*)/'\1'/p" setup.cfg) hypothesis mpmath pandas pytest-xdist
	cp tools/emulated_python.sh $@

test-large: .venvs/test/ready
	.venvs/test/bin/python -m pytest tests/reliability/large.py

# The emulator, which needs gcc, leaves the IR of each kernel that it runs. The second pass assembles that.
test-cuda: export NBOPS_TEST_LAUNCHES = $(CURDIR)/out/launches
test-cuda: .venvs/emulator/ready
	rm -rf out/launches && mkdir -p out/launches
	NBOPS_TEST_EMULATOR=1 .venvs/emulator/bin/python $(PYTEST) tests/gpu
	.venvs/emulator/bin/python $(PYTEST) --no-skips tests/gpu/compiled

# With the newest torch, JAX and Dask that install on PYTHON when the environment is made.
test-interop: .venvs/bridges/ready
	.venvs/bridges/bin/python $(PYTEST) --no-skips tests/interop

# For a machine with a GPU. They install nothing: PYTHON needs the extras test, torch and cuda12 or cuda13.
GPU_SECONDS ?= 540
GPU_JOURNALS ?= out/gpu
gpu-smoke gpu-tests gpu-giant: gpu-%:
	$(PYTHON) tools/gpu_stage.py $* --seconds $(GPU_SECONDS) --journals '$(GPU_JOURNALS)'

gpu:
	$(MAKE) --jobs 1 gpu-smoke gpu-tests gpu-giant

demo: .venvs/examples/ready
	.venvs/examples/bin/python -m asv_bench.demo
	.venvs/examples/bin/python examples/top_coded_regression.py

# From scratch, since a page that is not read again would not warn again.
docs: .venvs/docs/ready
	rm -rf docs/api out/docs
	.venvs/docs/bin/python -m sphinx --quiet --fail-on-warning docs out/docs
	@echo 'Open out/docs/index.html'

lint: .venvs/lint/ready
	.venvs/lint/bin/ruff check .
	.venvs/lint/bin/ruff format --check .
	.venvs/lint/bin/mypy
	.venvs/lint/bin/lint-imports

# One at a time, so that no benchmark disturbs another.
bench:
	$(MAKE) --jobs 1 $(patsubst %,out/bench/%.md,whole_models compare costs bridges dask_memory)

out/bench/%.md: SHELL = bash -o pipefail
out/bench/compare.md: OPTIONS = --targets
out/bench/%.md: .venvs/peers/ready always
	mkdir -p $(@D)
	.venvs/peers/bin/python -m asv_bench.$* $(OPTIONS) | tee $@

# docs/dashboard.md describes these three. BENCH is a regular expression for the benchmarks' names.
ASV = cd asv_bench && ../.venvs/test/bin/asv
ASV_READY = .venvs/test/ready $(HOME)/.asv-machine.json

# The site shows a benchmark that failed as such, so it is published either way.
dashboard: COMMITS ?= HEAD^!
dashboard: BENCH ?= .
dashboard: $(ASV_READY)
	($(ASV) run --show-stderr --bench '$(value BENCH)' '$(COMMITS)'); status=$$?; $(ASV) publish && exit $$status

# A ratio and a first call are single readings, whose noise asv would take for a change.
continuous: BASE ?= HEAD~1
continuous: BENCH ?= ^(?!ratio|first_call)
continuous: $(ASV_READY)
	$(ASV) continuous --show-stderr --attribute rounds=2 --bench '$(value BENCH)' '$(BASE)' HEAD

# Every case at the least size, and a sample of each other kind. Only a failure shows asv's long report.
bench-check: BENCH ?= ^forward.*\(3,.*float64.,.1\) \
    ^adjoint.*_(betainc|linalg_solve|ragged_sum|top_k)\(3,.*float64 \
    ^(agreement|memory|first_call|ratio|workloads).*_erfc\((4,|.(float|1e4|cold|warm)) \
    ^accuracy.*_(erfc|softmax|segment_sum|solve|betainc|Normal)\(.(value|float64|betainc.\)) \
    ^models.*Eight ^start.*(import$$|warm.*solve)
bench-check: $(ASV_READY)
	$(ASV) check --python=same
	mkdir -p out
	($(ASV) run --python=same --quick --show-stderr $(BENCH:%=--bench '%')) > out/bench-check.log \
	    || { cat out/bench-check.log; exit 1; }

$(HOME)/.asv-machine.json: | .venvs/test/ready
	$(ASV) machine --yes

install-check:
	$(PYTHON) tools/check_install.py

# The stem names an extra in setup.cfg.
.venvs/%/ready: setup.cfg
	$(PYTHON) -m venv .venvs/$*
	.venvs/$*/bin/python -m pip install --quiet --no-compile --editable ".[$*]" $(PIP_OPTIONS)
	touch $@
