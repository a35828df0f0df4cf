PYTHON ?= python3
GAMES ?= seaquest enduro mspacman mario

.PHONY: bench test tables twins baseline speed

bench: .venv/user
	.venv/bin/python -m bench run --explainers all --env seaquest

test: .venv/developer
	.venv/bin/tox run-parallel --parallel 2 --parallel-no-spinner

tables: .venv/user
	set -e; for game in $(GAMES); do \
		.venv/bin/python -m bench run --preset standard --explainers all --env $$game; \
	done

twins: .venv/user
	.venv/bin/python -m bench.truth.shipping $(GAMES)

baseline: .venv/developer
	.venv/bin/tox -e regression -- refresh

speed: .venv/developer
	.venv/bin/tox -e speed

.venv/user: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/pip install --no-compile -e '.[mario,torchray]'
	touch $@

.venv/developer: .venv/user
	.venv/bin/pip install --no-compile -e '.[dask,dev]'
	touch $@
