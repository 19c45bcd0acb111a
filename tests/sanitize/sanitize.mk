# Included by tests.mk. "make check-agent" runs suites against an agent with ASan and UBSan.

AGENT_SUITES ?= exec files filters port
.PHONY: check-agent

ifdef SANITIZE
$(B)/agent/sbx-agent: $(call objects,$(wildcard guest/*.c) tests/sanitize/agent.c) $(B)/libsbx.a
	$(call link,$(SHARED) -Xlinker --wrap=sbx_close_others)

$(B)/agent/sbx-boot: $(call objects,bin/sbx-boot/main.c tests/sanitize/boot.c) $(B)/libtools.a $(B)/libsbx.a
	$(call link,$(SHARED) -Xlinker --wrap=sbx_jail_start -Xlinker --wrap=sbx_jail_exec)
else
check-agent: test-programs
	@$(MAKE) --no-print-directory SANITIZE=1 $(addprefix build/sanitize/agent/,sbx-agent sbx-boot)
	tests/sanitize/run.sh $(B) build/sanitize/agent $(AGENT_SUITES:%=self:conformance/%)
endif
