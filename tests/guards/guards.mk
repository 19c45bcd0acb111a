# GUARDS picks rows of sbx-security(7) by name, as in GUARDS='ssrf-* metrics'.
.PHONY: check-guards
check-guards: test-programs
	/usr/bin/python3 -B tests/guards/check.py $(B) $(GUARDS:%='%')
