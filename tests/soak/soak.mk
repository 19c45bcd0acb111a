# run.sh lists the settings, as in: make soak SOAK_COUNT=500 SOAK_PROVIDER=gvisor

.PHONY: soak
soak: all
	tests/soak/run.sh $(B)
