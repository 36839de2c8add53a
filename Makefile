# Each target makes its own virtual environment. PYTHON chooses the interpreter.
PYTHON ?= python3
INSTALL = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo docs test test-skyrl test-verl

demo: .venv-demo/installed
	.venv-demo/bin/convsearch demo

docs: .venv/installed
	.venv/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site

test: .venv/installed docs
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest

test-skyrl: .venv-ray/installed
	.venv-ray/bin/pytest tests/test_skyrl.py
	.venv-ray/bin/python examples/skyrl_episodes.py

test-verl: .venv-ray/installed
	.venv-ray/bin/pytest tests/test_verl.py tests/test_release_api.py -k verl
	.venv-ray/bin/python examples/verl_rollouts.py

.venv-demo/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(INSTALL) ".[agents]"
	touch $@

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) ".[agents,dense,documents,serve,dev]"
	touch $@

# Both trainers pin libraries against ours, so they go in without their dependencies, and what
# their rollouts import is listed. Hydra needs an older OmegaConf than .venv has.
.venv-ray/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv-ray
	grep -v '^omegaconf' constraints.txt > .venv-ray/constraints.txt
	.venv-ray/bin/python $(subst constraints,.venv-ray/constraints,$(INSTALL)) ".[serve,skyrl,verl]" \
		cloudpathlib jaxtyping loguru pybase64 pytest
	.venv-ray/bin/python -m pip install --quiet --no-deps skyrl==0.5.0 verl==0.9.0
	touch $@
