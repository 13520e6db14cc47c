# Every target sets up what it needs in .venv; only python3 and make must be there.
# `make PYTHON=/path/to/python ...` reuses that interpreter's torch, and never installs into it.

VENV := .venv
VENV_PYTHON := $(VENV)/bin/python
PYTEST_FLAGS ?= -n 3 --dist worksteal

ifdef PYTHON
INSTALL := "$(PYTHON)" tools/environment.py $(VENV)
else
INSTALL := "$(or $(shell command -v python3),python3)" tools/environment.py --keep $(VENV)
endif

# The machine's Go if it accepts go.mod, and otherwise PyPI's.
ifeq ($(shell go list -m 2>/dev/null),gofetch)
COMPILERS := zig
GO := go
else
COMPILERS := zig go
GO := $(VENV)/bin/go
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
endif

VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' python/gofetch/__init__.py)
# Go turns cgo on where it finds a C compiler, which the race detector needs.
RACE = $$(test "$$($(GO) env CGO_ENABLED)" = 1 && echo -race)

# The interposer is built as tools/hatch_build.py builds it, so that the tests load what users get.
LIBRARY := python/gofetch/libgofetch.so
C_SOURCES := $(wildcard preload/*.c preload/*/*.c)
C_FLAGS := -std=gnu11 -O2 -shared -fPIC -fvisibility=hidden -U_FORTIFY_SOURCE -Wall -Wextra -Werror
C_LIBRARIES := -ldl -lpthread
compile_interposer = $(VENV_PYTHON) -m ziglang cc -target $(1)-linux-gnu.2.17 $(C_FLAGS) -o $(2) $(C_SOURCES) $(C_LIBRARIES)

GOLANGCI_LINT_VERSION := v2.12.2
PINNED_GOLANGCI_LINT := build/tools/$(GOLANGCI_LINT_VERSION)/golangci-lint
GOLANGCI_LINT ?= $(if $(CI),$(PINNED_GOLANGCI_LINT),$(or $(shell command -v golangci-lint),$(PINNED_GOLANGCI_LINT)))

# The tests' S3 server is `rclone serve s3`, which Debian 12's rclone is too old for.
RCLONE_VERSION := 1.73.3
RCLONE_PREFIX := $(CURDIR)/build/.rclone
export PATH := $(RCLONE_PREFIX)/bin:$(PATH)

# A release is built in an environment of its own, by the compilers that pyproject.toml names.
# The dot hides Go's own sources, which are in it, from `./...`.
DIST ?= dist
DIST_VENV := build/.dist-venv
INSTALL_DIST := "$(or $(PYTHON),python3)" tools/environment.py --isolated --keep $(DIST_VENV)

# `make push IMAGE=registry.example.com/team/gofetch` builds both images and pushes them there.
IMAGE ?= gofetch
DOCKER ?= $(if $(shell docker version >/dev/null 2>&1 && echo works),docker,podman)
IMAGE_TARGETS := pytorch daemon
IMAGE_FLAGS = $(foreach name,BASE DAEMON_BASE GOPROXY PIP_INDEX_URL,$(if $($(name)),--build-arg $(name))) $(DOCKER_FLAGS)

.PHONY: fuzz build demo dist images push test test-arm test-go test-gpu test-images test-full lint lint-go lint-python lint-c compilers rclone clean
.DELETE_ON_ERROR:
# The targets share one environment, which only one of them may install into at a time.
.NOTPARALLEL:

build: compilers $(LIBRARY)
	CGO_ENABLED=0 $(GO) build -ldflags '-X gofetch/internal/cli.version=$(VERSION)' -o build/bin/ ./cmd/...

demo: build
	@$(INSTALL) demo
	$(VENV_PYTHON) examples/demo.py

dist:
	@$(INSTALL_DIST) dist
	$(DIST_VENV)/bin/python tools/dist.py "$(DIST)"

images:
	set -e; for target in $(IMAGE_TARGETS); do \
		$(DOCKER) build $(IMAGE_FLAGS) --file docker/Dockerfile --target $$target --tag "$(IMAGE):$$target-latest" .; \
	done

push:
	@case "$(IMAGE)" in */*) ;; *) echo "Say where to push: make push IMAGE=REGISTRY/NAME" >&2; exit 1;; esac
	$(MAKE) images
	set -e; for target in $(IMAGE_TARGETS); do $(DOCKER) push $(PUSH_FLAGS) "$(IMAGE):$$target-latest"; done

test: test-go
	@$(INSTALL) test
	$(VENV_PYTHON) -m pytest -m 'not full' $(PYTEST_FLAGS)

test-go: build rclone
	CGO_ENABLED=0 $(GO) test ./...

# Needs root, and Debian's mmdebstrap, qemu-system-arm, kmod and cpio.
test-arm: dist
	@$(INSTALL_DIST) arm
	$(DIST_VENV)/bin/python tools/arm_guest.py "$(DIST)" $(ARM_TESTS)

test-images: build
	@$(INSTALL) test
	$(VENV_PYTHON) -m pytest tests/cluster/test_images.py

test-gpu: build
	@$(INSTALL) test
	$(VENV_PYTHON) -m pytest tests/device
	PYTHONPATH=python $(VENV_PYTHON) benchmarks/device.py

test-full: test-go
	$(GO) test $(RACE) ./...
	@$(INSTALL) full
	$(VENV_PYTHON) -m pytest $(PYTEST_FLAGS)
	TEST_THREAD_POOLS=1 $(VENV_PYTHON) -m pytest $(PYTEST_FLAGS) tests/lookahead tests/decoded
	$(VENV_PYTHON) tools/matrix.py $(PYTEST_FLAGS)

FUZZ_TIME ?= 10m
fuzz: compilers
	set -e; grep -rHo --include='*_test.go' '^func Fuzz\w*' internal | while IFS=': ' read -r file _ target; do \
		$(GO) test "./$${file%/*}" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ_TIME); \
	done

lint: lint-go lint-python lint-c

# The cache is this checkout's own: a shared one replays findings with the paths of other checkouts, where their exemptions cannot be read.
lint-go: compilers $(filter $(PINNED_GOLANGCI_LINT),$(GOLANGCI_LINT))
	GOLANGCI_LINT_CACHE="$(CURDIR)/build/lint/cache" "$(GOLANGCI_LINT)" run

lint-python:
	@$(INSTALL) lint
	$(VENV_PYTHON) -m ruff check
	$(VENV_PYTHON) -m ruff format --check
	$(VENV_PYTHON) -m mypy

lint-c: compilers
	@mkdir -p build/lint
	$(call compile_interposer,x86_64,build/lint/x86_64.so)
	$(call compile_interposer,aarch64,build/lint/aarch64.so)

clean:
	rm -rf build dist $(LIBRARY)

compilers:
	@$(INSTALL) $(COMPILERS)

rclone: compilers
	@rclone serve s3 --auth-key a,b --help >/dev/null 2>&1 \
		|| { command -v micromamba >/dev/null && micromamba create -qy -p "$(RCLONE_PREFIX)" -c conda-forge rclone=$(RCLONE_VERSION); } \
		|| GOBIN="$(RCLONE_PREFIX)/bin" CGO_ENABLED=0 $(GO) install github.com/rclone/rclone@v$(RCLONE_VERSION)

# Renamed into place, since writing to a library crashes the jobs that have it loaded.
$(LIBRARY): $(C_SOURCES) $(wildcard preload/*.h preload/*/*.h) $(sort $(dir $(C_SOURCES))) Makefile | compilers
	@mkdir -p build
	$(call compile_interposer,$(shell uname -m),build/libgofetch.so)
	@mv build/libgofetch.so $@

$(PINNED_GOLANGCI_LINT): | compilers
	GOBIN="$(CURDIR)/$(@D)" CGO_ENABLED=0 $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
