# GUARDS picks rows of THREATS.md by name, as in GUARDS='ssrf-* metrics'.
.PHONY: check-guards
check-guards: test-programs
	/usr/bin/python3 -B tests/guards/check.py $(B) $(GUARDS:%='%')
