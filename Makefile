PYTHON ?= python3
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install
EXTRAS := dev

.PHONY: demo test lint docs figure

demo: .venv/installed
	$(BIN)/infantsim run quickstart --out runs/quickstart

# One worker more than two cores, because the tests of Ray mostly wait.
# Sorting files by their number of tests would leave the few long tests until last.
test: .venv/installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python docs/make_keys.py

figure: demo
	cp runs/quickstart/figures/figure-word_recognition-accuracy-en.svg docs/quickstart.svg
	$(BIN)/infantsim run development --out runs/development --set seed=6101
	cp runs/development/figures/figure-vocabulary-beside-real-children-word_recognition-en.svg docs/development.svg

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) scripts/create_venv.py --torch-cpu-index $(TORCH_CPU_INDEX)
	$(INSTALL) --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@
