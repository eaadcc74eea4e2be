JEST = npm run --silent jest --
SOURCES = $(shell find activities bench cli lib sandbox workers workflows -name '*.ts')
SEEDS ?= 1-63
SHARD ?= 1/1

LONG = $(addprefix sandbox-only/,docs guides recovery vended windows) \
	$(addprefix scenarios/rebalance/,dead-host decisions hosts interruptions operator paging) \
	$(addprefix scenarios/transfer/,edges load-changes maintain merge padding rerun sync) \
	chaos/iceberg-maintain chaos/iceberg-sync
SCALE = sandbox-only/many-tables scenarios/transfer/many-maintained
JARS = .tools/iceberg-java/fetched .tools/spark/fetched .tools/hadoop/fetched
export OLD_HDFS ?= 2.7.7 3.1.2

export AWS_EC2_METADATA_DISABLED = true
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: build tools pyiceberg tpch releases lint lint-code lint-tree docs demo test test-long test-scale test-alerts test-install test-upgrade test-lts test-cluster test-interop test-ui chaos bench

build: dist/workers/workflow-bundle.js

node_modules/.package-lock.json: package-lock.json
	npm ci

dist/workers/workflow-bundle.js: node_modules/.package-lock.json tsconfig.json $(SOURCES)
	npm run --silent build

tools:
	@scripts/tools.sh

pyiceberg:
	@scripts/pyiceberg.sh

tpch:
	@scripts/tpch.sh

releases:
	@scripts/release.sh 0.1.0 27d749d

lint: node_modules/.package-lock.json
	@$(MAKE) --no-print-directory -j2 lint-code lint-tree

lint-code lint-tree: lint-%:
	npm run --silent lint:$*

docs: build
	WRITE_REFERENCE=1 $(JEST) test/cli/reference

demo: build tools
	@node dist/sandbox/demo.js

test: build tools pyiceberg
	CHAOS_SEEDS=1-2 $(JEST) --selectProjects unit integration scenarios sandbox-only chaos --maxWorkers 3 --testPathIgnorePatterns $(LONG) $(SCALE)

test-long: build tools pyiceberg
	$(JEST) --maxWorkers 3 $(LONG)

test-scale: build tools
	$(JEST) --maxWorkers 2 $(SCALE)

test-alerts:
	@scripts/promtool.sh
	promtool check rules monitoring/alerts.yml
	promtool test rules test/monitoring/alerts.test.yml

test-install: build tools
	$(JEST) --selectProjects install

test-upgrade: build tools pyiceberg releases
	$(JEST) --selectProjects upgrade --maxWorkers 2

test-lts: export PATH := $(CURDIR)/.tools/node-lts/bin:$(PATH)
test-lts: build tools
	scripts/node-lts.sh
	node --version
	$(JEST) --selectProjects unit --maxWorkers 2
	node dist/sandbox/demo.js

# Run on the coordinator of a cluster that has a database named ggflow_disposable. SHARD=2/3 runs the second third.
test-cluster: build tools pyiceberg tpch releases
	GGFLOW_TEST_CLUSTER=1 CHAOS_SEEDS=each $(JEST) --selectProjects cluster scenarios chaos --runInBand --verbose --shard $(SHARD)

# Needs Java 17 or later, Maven, micromamba or conda, openssl, and MIT Kerberos's libraries.
test-interop: build tools pyiceberg .tools/krb5/sbin/krb5kdc $(JARS) $(OLD_HDFS:%=.tools/hdfs-%/fetched)
	$(JEST) --selectProjects interop --runInBand

.tools/krb5/sbin/krb5kdc:
	rm -rf .tools/krb5
	$(firstword $(shell PATH="$(PATH)" which micromamba mamba conda) micromamba) create -y -q -p "$$(mkdir -p .tools && realpath .tools)/krb5" --override-channels -c conda-forge krb5

.tools/iceberg-java/fetched: test/interop/java/pom.xml
.tools/spark/fetched: test/interop/spark/pom.xml
.tools/hadoop/fetched: test/interop/hadoop/pom.xml
$(JARS):
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DoutputDirectory=$(CURDIR)/$(@D)
	touch $@

.tools/hdfs-%/fetched: test/interop/old-hdfs/pom.xml
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< -Dhadoop=$* -DexcludeGroupIds=org.ow2.asm dependency:copy-dependencies -DoutputDirectory=$(CURDIR)/$(@D)
	touch $@

test-ui: build tools
	$(JEST) --selectProjects browser

chaos: build tools pyiceberg
	CHAOS_SEEDS=$(SEEDS) ICEBERG_CHAOS=all $(JEST) --selectProjects chaos --maxConcurrency 3
	MODEL_ROUNDS=5 $(JEST) test/scenarios/transfer/merge

BENCHES = startup planner reading gateway attached shrink online small-tables moves workers insert load maintain sync

.tools/tpchgen/bin/tpchgen-cli:
	python3 -m venv .tools/tpchgen
	.tools/tpchgen/bin/pip install --quiet --disable-pip-version-check 'tpchgen-cli==2.*'

# Those of a rebalance and the gateway need a disposable cluster, and say so where there is none. Spark needs Java 17 or later, and Maven.
bench: build tools pyiceberg tpch .tools/spark/fetched .tools/tpchgen/bin/tpchgen-cli
	missed=0; for name in $(BENCHES); do node dist/bench/$$name.js || missed=1; done; exit $$missed
