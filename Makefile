# Each command makes its own virtual environment under .venvs/ on first use.
PYTHON ?= python3

.PHONY: test demo lint bench install-check
.PRECIOUS: .venvs/%/ready

test: .venvs/test/ready
	.venvs/test/bin/python -m pytest --numprocesses auto --dist worksteal

demo: .venvs/examples/ready
	.venvs/examples/bin/python -m asv_bench.demo
	.venvs/examples/bin/python examples/top_coded_regression.py

lint: .venvs/lint/ready
	.venvs/lint/bin/ruff check .
	.venvs/lint/bin/ruff format --check .
	.venvs/lint/bin/mypy
	.venvs/lint/bin/lint-imports

bench: .venvs/peers/ready
	.venvs/peers/bin/python -m asv_bench.compare --targets

install-check:
	$(PYTHON) tools/check_install.py

# The stem names an extra in setup.cfg.
.venvs/%/ready: setup.cfg
	$(PYTHON) -m venv .venvs/$*
	.venvs/$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
