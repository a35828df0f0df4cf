PYTHON ?= python3

.PHONY: bench test baseline speed

bench: .venv/installed
	.venv/bin/python -m bench run --explainers all --env seaquest

test: .tox/runner/installed
	.tox/runner/bin/tox

baseline: .tox/runner/installed
	.tox/runner/bin/tox -e regression -- refresh

speed: .tox/runner/installed
	.tox/runner/bin/tox -e speed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -e '.[mario,torchray]'
	touch $@

.tox/runner/installed:
	$(PYTHON) -m venv .tox/runner
	.tox/runner/bin/pip install 'tox>=4.30'
	touch $@
