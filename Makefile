PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0
DEMO := demo-output
NOTEBOOK := notebooks/compression_ratios.ipynb

.PHONY: install demo test test-slow lint docs notebook notebook-copy bench gpu-kit check-gpu bench-gpu

install: .venv/.has-core

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-core: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(TORCH) --editable '.[compare]'
	touch $@

.venv/.has-%: .venv/.has-core
	$(BIN)/python -m pip install --quiet $(TORCH) --editable '.[$*]'
	touch $@

# xgrammar asks for Triton, which it needs only on a GPU.
.venv/.has-servers: .venv/.has-dev
	$(BIN)/python -m pip install --quiet --no-deps xgrammar apache-tvm-ffi
	command -v llama-server || micromamba create -y -q -p $(CURDIR)/.venv/llama -c conda-forge 'llama.cpp=*=cpu*'
	touch $@

demo: .venv/.has-core
	@rm -rf $(DEMO)
	$(BIN)/entropy-split --input_file compressor/bundled/sample.jsonl.gz --output_dir $(DEMO)/splits
	$(BIN)/entropy-compress --input_file $(DEMO)/splits --output_dir $(DEMO)/out
	$(BIN)/entropy-window verify --input_file $(DEMO)/out
	@$(BIN)/python docs/show_windows.py $(DEMO)/out

# Each worker gets a run of tests, so few fixtures are made twice. Idle threads must not spin.
test: .venv/.has-dev
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -n auto --dist worksteal -m 'not slow and not cluster' $(TESTS)

test-slow: .venv/.has-servers
	$(BIN)/python -m pytest -m 'slow or cluster' $(TESTS)

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p compressor

docs: .venv/.has-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs

notebook: .venv/.has-notebook
	$(BIN)/jupyter lab $(NOTEBOOK)

# Stores the notebook's results in it, and makes a copy of it with its pictures for the docs.
notebook-copy: .venv/.has-notebook
	rm -rf docs/notebook
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False $(NOTEBOOK)
	$(BIN)/jupyter nbconvert --to markdown --output-dir docs/notebook --output example $(NOTEBOOK)

bench: .venv/.has-bench .venv/.has-servers
	$(BIN)/python -m benchmarks.run $(ONLY)

# For a GPU node with no network. Run gpu-kit on any machine that has one, and copy this folder over.
NODE_PYTHON := 3.12
NODE_PLATFORM := manylinux2014_x86_64
KIT_PACKAGES := loky cloudpickle msgspec xopen isal zlib-ng backports.zstd
ACTIVE := $(or $(wildcard $(BIN)/python),$(PYTHON))

gpu-kit:
	rm -rf .gpu-kit
	$(ACTIVE) -m pip download --quiet --no-deps --only-binary=:all: --dest .gpu-kit \
	  --python-version $(NODE_PYTHON) --platform $(NODE_PLATFORM) $(KIT_PACKAGES)
	cp "$$($(ACTIVE) -c 'from benchmarks import corpora; print(corpora.fetch("benchmark"))')" .gpu-kit

DEVICE := cuda
RESULTS := gpu-check

check-gpu bench-gpu:
	$(ACTIVE) -m benchmarks.check_gpu --device $(DEVICE) --output_dir "$(RESULTS)" $(STEPS)

bench-gpu: STEPS := fast-v2 code-v1 41m
