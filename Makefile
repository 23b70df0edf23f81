# The script installs what the build needs, and shares one RocksDB between all profiles.
CARGO := scripts/with-rocksdb cargo

.PHONY: build run cluster test test-console test-haproxy test-kube test-clients bench differential jepsen fuzz \
	lint lint-console lint-clients lint-deploy clean

build:
	$(CARGO) build --release --locked

# Options go in ARGS: make run ARGS='--bind 0.0.0.0'
run: build
	@exec $(or $(CARGO_TARGET_DIR),target)/release/leveret serve $(ARGS)

# Three nodes on 127.0.0.1 to 127.0.0.3, until Ctrl-C.
cluster: build
	@exec scripts/cluster $(or $(CARGO_TARGET_DIR),target)/release/leveret leveret-cluster 3

test:
	$(CARGO) test --workspace --locked $(ARGS)

# The web console in a browser, against three nodes. Needs Node.js 20 and chromium.
test-console: build console/node_modules
	CONSOLE_BINARY=$(abspath $(or $(CARGO_TARGET_DIR),target))/release/leveret npm --prefix console test

# deploy/haproxy.cfg in front of three nodes. Needs haproxy.
test-haproxy:
	$(CARGO) test --workspace --locked --test wire -- --ignored haproxy

# The image and the chart on a throwaway Kubernetes. Needs root: see docs/kubernetes.md.
test-kube:
	tests/kube/run

# Real clients against three nodes. See CONTRIBUTING.md. Some of them: make test-clients ARGS='spring bunny'
test-clients: build
	tests/clients/run $(or $(CARGO_TARGET_DIR),target)/release/leveret $(ARGS)

# Leveret beside RabbitMQ, which micromamba installs. Some of it: make bench ARGS="--only 'durable-*'"
bench: build
	tests/load/bench $(or $(CARGO_TARGET_DIR),target)/release/leveret $(ARGS)

# Options go in ARGS: make jepsen ARGS='--faults kill,power-loss --seed 7'
jepsen: build
	$(CARGO) run --package jepsen --locked -- --leveret $(or $(CARGO_TARGET_DIR),target)/release/leveret $(ARGS)

# Needs `cargo install --locked cargo-fuzz`. Runs each target for ten minutes: make fuzz ARGS=-max_total_time=60
fuzz:
	cp Cargo.lock jepsen/fuzz/
	set -e; for target in $$(cargo fuzz list --fuzz-dir jepsen/fuzz); do \
		$(CARGO) fuzz run --fuzz-dir jepsen/fuzz --sanitizer none --codegen-units 16 $$target -- \
			-max_total_time=600 -use_value_profile=1 -len_control=20 -dict=jepsen/fuzz/words.dict $(ARGS); \
	done

# Compares Leveret with a running RabbitMQ: make differential RABBITMQ=host ARGS='--sequences 200'
differential:
	$(CARGO) test --locked --test differential -- $(RABBITMQ) $(ARGS)

lint: lint-console lint-clients lint-deploy
	cargo fmt --all --check
	$(CARGO) clippy --workspace --all-targets --test differential --locked -- -D warnings
	git grep -lzE --untracked '^#!.*[/ ](ba)?sh$$' -- ':!*.md' | xargs -0 shellcheck
	ruff check --no-cache --line-length 120 .
	$(CC) -fsyntax-only -Wall -Wextra -Werror jepsen/src/cluster/shim.c

# Needs Node.js 20.
lint-console: console/node_modules
	npm --prefix console run lint

console/node_modules: console/package-lock.json
	npm --prefix console ci --ignore-scripts --no-audit --no-fund
	touch $@

# Needs Maven and rubocop.
lint-clients:
	mvn --batch-mode --quiet --file tests/clients/java checkstyle:check
	rubocop --cache false --format quiet tests/clients/bunny

# Needs helm, promtool and haproxy.
lint-deploy:
	tests/kube/lint

clean:
	cargo clean
