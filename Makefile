# PG=15|16|17|18 picks a server and installs it if it is missing. PG_CONFIG=PATH names one that you have.
# docs/development.md describes every target.
export PG PG_CONFIG

server := pgrx-config/with-server
cluster := $(server) pgrx-config/with-cluster
harness := $(server) cargo run --locked --quiet --package winnow-tests --
psql := psql -Xq -v ON_ERROR_STOP=1

.PHONY: help demo psql install uninstall package check-pgrx lint
.PHONY: test test-core test-pgrx test-server cases fuzz leaks regress sqlsmith bench
.NOTPARALLEL:
.SILENT:

help: ## List the targets
	sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: ## Show plans and times with and without pg_winnow, on a throwaway server
	$(cluster) $(psql) -f sql/demo-data.sql -f sql/demo.sql

psql: ## Open psql on the demo's data, on a throwaway server
	$(cluster) sh -c '$(psql) -f sql/demo-data.sql && psql'

install: ## Build in release and install into the server
	pgrx-config/install $(DESTDIR)

uninstall: ## Remove the installed files from the server
	pgrx-config/uninstall $(DESTDIR)

test: test-core test-pgrx test-server ## Run every test

test-core: ## Test the optimizer and the algorithms, without a server
	pgrx-config/setup
	cargo test --locked --no-default-features $(ONLY)

test-pgrx: ## Run the tests that run inside a backend
	pgrx-config/pg-test $(ONLY)

test-server: ## Test a release build from outside, against throwaway clusters
	$(server) cargo test --locked --package winnow-tests $(ONLY)

cases: ## Run the differential cases that match ONLY=REGEX
	$(harness) cases '$(value ONLY)'

fuzz: ## Compare generated queries with stock; ARGS='--queries N --seed N', and --regret to compare their work
	$(harness) fuzz $(ARGS)

leaks: ## Run the leak tests at their full counts
	WINNOW_FULL_COUNTS=1 $(server) cargo test --locked --package winnow-tests --test server leaks:: -- --nocapture

regress: ## Run PostgreSQL's regression suite with the library, by default and forced
	pgrx-config/setup bzip2
	source=$$(pgrx-config/fetch-source) && $(harness) regress "$$source" target/regress

sqlsmith: ## Look for crashes with sqlsmith; ARGS='--statements N --seed N'
	pgrx-config/setup sqlsmith
	$(harness) sqlsmith $(ARGS)

bench: ## Time the workload and the scenarios off and on, or what matches ONLY=REGEX; a full run redraws the chart in docs/
	$(server) cargo run --locked --quiet --package winnow-bench -- '$(value ONLY)' \
	  $(if $(value ONLY)$(ARGS),$(ARGS),--chart docs/speed-up.svg)

package: ## Build a tarball, and a .deb for Debian's server, in target/package, and try them
	pgrx-config/package target/package
	pgrx-config/check-package target/package

check-pgrx: ## Try cargo pgrx install and cargo pgrx package, on a copy of the server
	pgrx-config/check-pgrx

lint: ## Check formatting, clippy and shellcheck
	pgrx-config/lint
