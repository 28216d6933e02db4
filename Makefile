# Each target installs what it lacks. Downloads are cached outside the tree.
export MRTRACE_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mrtrace
export PATH := $(MRTRACE_CACHE)/go/bin:$(PATH):/usr/sbin:/sbin
export GOTOOLCHAIN ?= auto

LINT_VERSION := v2.15.0
LINT := $(MRTRACE_CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM := $(MRTRACE_CACHE)/nfpm-$(NFPM_VERSION)/nfpm
DIST := build/dist
# Most other fixtures leak on purpose.
TIDY_FIXTURES := $(addprefix fixtures/workloads/,starts.c bare.c exec-logger.c)

.PHONY: build dist demo test test-gpu bench field accuracy lint generate

build:
	@lab/install build
	env CGO_ENABLED=0 go build -o build/ ./cmd/mrtrace

# VERSION=1.2.3 replaces git's. PLATFORMS="linux/ppc64le darwin/arm64" adds a tarball for each.
dist: $(NFPM)
	@lab/install build
	packaging/build $(NFPM) $(DIST) $(PLATFORMS)

$(NFPM):
	@lab/install build
	env GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

demo: build
	@lab/install demo
	@lab/demo build

test: $(NFPM)
	@lab/install test
	@lab/test $(TESTFLAGS)

# For a machine with an NVIDIA GPU. The traces stay in build/gpu.
test-gpu:
	@lab/install gpu
	@mkdir -p build/gpu
	env go test -v -count=1 $(if $(filter 0,$(shell id -u)),,-exec "sudo env 'PATH=$(PATH)' 'MRTRACE_CACHE=$(MRTRACE_CACHE)'") \
		./test/e2e -run TestOnAGPU -gpu -keep $(CURDIR)/build/gpu

# BENCH=REGEX picks benchmarks by name.
bench:
	@lab/install bench
	@lab/benchmark '$(BENCH)'

# FIELDFLAGS are those of lab/field, such as -cases REGEX.
field:
	@lab/install field
	@lab/score-field $(FIELDFLAGS)

accuracy:
	@lab/install build
	env go run ./lab/accuracy

lint: $(LINT)
	@lab/install lint
	preload/build lint
	clang-tidy-14 --quiet $(TIDY_FIXTURES) -- -Wall -Wextra
	env go vet -tags manual ./internal/cli
	env CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/mrtrace
	env CGO_ENABLED=0 GOOS=linux GOARCH=ppc64le go build -o /dev/null ./cmd/mrtrace
	for arch in amd64 arm64; do GOARCH=$$arch go vet ./... && GOARCH=$$arch $(LINT) run ./... || exit; done

$(LINT):
	@lab/install build
	env GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

generate:
	@lab/install generate
	env go generate ./...
	@mkdir -p build
	env CGO_ENABLED=0 go run -tags manual ./cmd/mrtrace reference >build/cli.md
	mv build/cli.md docs/reference/cli.md
