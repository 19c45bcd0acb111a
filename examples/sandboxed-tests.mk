# Runs each tests/NAME.sh in a sandbox of its own, and keeps its output in logs/NAME.log:
#
#	make -f sandboxed-tests.mk -j8 -k
#
# Every test gets a fresh copy of src/ and tests/, so none can disturb another or the originals.
# Interrupting make leaves no sandbox behind.

SBX_FLAGS = -i host --timeout 5m
LOGS = $(patsubst tests/%.sh,logs/%.log,$(wildcard tests/*.sh))

.PHONY: check $(LOGS)
check: $(LOGS)

$(LOGS): logs/%.log: tests/%.sh
	@mkdir -p logs
	sbx-run $(SBX_FLAGS) --no-stdin --put src --put tests -- sh $< >$@ 2>&1
