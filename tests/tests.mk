# Included by the Makefile: tests, lint and benchmarks.

TEST_PROGRAMS = $(patsubst tests/%.c,$(B)/tests/%,$(wildcard tests/unit/*.c tests/property/*.c))
HELPERS = $(B)/tests/raw $(B)/tests/image-parts $(B)/tests/spec-tables
# These run where there are no libraries.
STATIC_HELPERS = $(B)/tests/probe $(B)/tests/hog $(B)/tests/hinder $(B)/tests/extensions $(B)/tests/xattr $(B)/tests/rename $(B)/tests/new-runsc $(B)/tests/init $(B)/tests/load $(B)/tests/stamp
test-programs: all $(TEST_PROGRAMS) $(HELPERS) $(STATIC_HELPERS)

$(TEST_PROGRAMS): $(B)/tests/%: $(B)/obj/tests/%.o $(B)/libtools.a $(B)/libsbx.a
	$(call link,$(SHARED))
$(HELPERS): $(B)/tests/%: $(B)/obj/tests/support/%.o $(B)/libtools.a $(B)/libsbx.a
	$(call link,$(SHARED))
# image-parts looks for that tool beside itself.
test-programs: $(B)/tests/sbx-image
$(B)/tests/sbx-image:
	@mkdir -p $(@D) && ln -sf ../bin/sbx-image $@
$(STATIC_HELPERS): $(B)/tests/%: $$(wildcard tests/support/$$*.c tests/bench/$$*.c)
	@mkdir -p $(@D)
	@echo LINK $@
	@$(CC) $(LANGUAGE) $(WARNINGS) -O2 -s -static -o $@ $<

check: test-programs
	tests/suites.sh $(B)

check-all: test-programs
	tests/suites.sh $(B) all

check-firecracker: test-programs
	tests/suites.sh $(B) firecracker

check-browser: test-programs
	tests/suites.sh $(B) $(foreach part,qemu gvisor docker self,$(part):browser/anywhere)

# These clients are too large for every run of the tests.
build/sdk/agents: tests/e2b/requirements.txt
	rm -rf $@ $@.new
	/usr/bin/python3 -m pip install -q --disable-pip-version-check --root-user-action=ignore --target $@.new -r $<
	mv $@.new $@

check-e2b: test-programs build/sdk/agents
	tests/support/clients.sh build/sdk
	tests/e2b/images.sh $(B)
	tests/suites.sh $(B) e2b

include tests/soak/soak.mk
include tests/guards/guards.mk
include tests/fuzz/fuzz.mk
include tests/sanitize/sanitize.mk
include tests/threads/threads.mk

bench: test-programs
	tests/bench/run.sh $(B) $(PARTS)

C_FILES = $(SOURCES) $(TEST_SOURCES) $(wildcard lib/*/*.h guest/*.h bin/*/*.h bin/*/*/*.h tests/*/*.h \
	examples/*/*.[ch] examples/*/*/*.c)
SHELL_FILES = .ci/run $(wildcard bin/*.sh bin/*/*.sh lib/*/*.sh build-aux/*.sh examples/*.sh examples/*/*/*.sh examples/sbx-provider-* tests/*.sh tests/*/*.sh \
	tests/*/*.bash tests/*/*.bats tests/*/*/*.bats packaging/*.sh packaging/*/*.sh packaging/*/*.bash \
	packaging/deb/p*)

.PHONY: lint-c lint-layers lint-format lint-shell lint-man lint-python lint-javascript
lint: lint-layers lint-format lint-shell lint-man lint-python lint-javascript lint-c
lint-c: $(SOURCES:%.c=$(B)/tidy/%.ok)
lint-layers:
	@awk -f build-aux/layers.awk $(filter lib/% bin/% guest/%,$(C_FILES))
lint-format:
	@clang-format --dry-run --Werror $(C_FILES)
lint-shell:
	@shellcheck -x $(SHELL_FILES)
lint-man:
	@cd man && mandoc -Tlint -Wstyle *.[1-8]
lint-python:
	@ruff check -q --no-cache tests examples && ruff format -q --no-cache --check tests examples
	@PYTHONPATH=build/sdk/python mypy --strict --no-error-summary --cache-dir build/mypy examples
lint-javascript:
	@SBX_TEST_SDK=$$PWD/build/sdk PATH=$$PWD/build/sdk/node/bin:$$PATH build/sdk/node_modules/.bin/eslint \
		-c tests/support/eslint.config.mjs tests bin

# How far the analyzer follows the paths through one function. This is its own default.
TIDY_NODES ?= 225000

# The object file stands for the source and all its headers.
$(B)/tidy/%.ok: $(B)/obj/%.o .clang-tidy
	@echo TIDY $*.c
	@clang-tidy --quiet $*.c -- $(LANGUAGE) -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES) 2>/dev/null
	@mkdir -p $(@D) && touch $@
