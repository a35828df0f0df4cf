PYTHON ?= python3
GAMES ?= seaquest enduro mspacman mario
RUN = .venv/bin/python -m bench run
AGENTS = $(RUN) --name agents --explainers all

.PHONY: bench test paper tables standard agents twins questions fits baseline speed

bench: .venv/user
	$(RUN) --explainers all --env seaquest

test: .venv/developer
	.venv/bin/tox run-parallel --parallel 2 --parallel-no-spinner

paper: .venv/user
	set -e; for game in $(GAMES); do \
		$(RUN) --preset standard --name paper-tables --env $$game --metrics fidelity,auc,timing \
			--explainers visionmask-paper,lime-stock,rise,greydanus,sarfa; \
	done

tables: standard agents

# So that the repository is small, tables are gzipped, records are not indented, and `agents` keeps
# no galleries.
pack = find results/$(1)/*/ -name '*.csv' -exec gzip -9nf {} + -o -name '*.seed-*.json' \
	-exec .venv/bin/python -m json.tool --indent 0 --no-ensure-ascii {} {} \;

standard: .venv/user
	set -e; for game in $(GAMES); do \
		$(RUN) --preset standard --env $$game --explainers all; \
		$(RUN) --preset standard --env $$game --explainers visionmask-paper,lime-stock \
			--metrics prediction,fidelity,auc,timing,truth; \
	done
	$(call pack,standard)

agents: .venv/user
	$(AGENTS) --env seaquest,enduro,mspacman --agent bundled,strong
	$(AGENTS) --env mario,mario-1-2,mario-2-1
	$(AGENTS) --metrics truth --env seaquest,enduro,mspacman --agent bundled=bundled
	$(AGENTS) --metrics truth --env mario
	$(RUN) --name agents --explainers fitted --metrics prediction --env seaquest,enduro,mspacman \
		--agent bundled,strong
	$(RUN) --name agents --explainers fitted --metrics prediction --env mario,mario-1-2,mario-2-1
	$(call pack,agents)
	rm results/agents/*/*.gallery.npz
	.venv/bin/python -m bench report agents

twins: .venv/user
	.venv/bin/python -m bench.cli.shipping twins $(GAMES)

questions: .venv/user
	.venv/bin/python -m bench.cli.shipping questions $(GAMES) seaquest/smoke \
		seaquest@strong enduro@strong mspacman@strong mario-1-2 mario-2-1

fits: .venv/user
	.venv/bin/python -m bench.cli.shipping fits $(GAMES)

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
