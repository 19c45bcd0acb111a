# Included by tests.mk. "make fuzz" runs each target for FUZZ_SECONDS, and "make check-fuzz" for a moment.

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?=
.PHONY: fuzzer fuzz check-fuzz

ifdef SANITIZE
# tests/fuzz/agent.c takes the place of those two.
FUZZ_SOURCES = $(filter-out guest/main.c guest/dispatch.c,$(wildcard tests/fuzz/*.c guest/*.c))
# doubles.c and agent.c stand in for these.
FUZZ_DOUBLED = connect fork posix_spawn usleep arc4random_buf sbx_idmap_enter sbx_tar_confine sbx_stream_confine sbx_devtools_call \
	sbx_devtools_reader_start MHD_create_response_from_buffer _exit execve kill poll sbx_close_others __sanitizer_cov_8bit_counters_init

fuzzer: $(B)/fuzz/fuzzer
$(B)/fuzz/fuzzer: $(call objects,$(FUZZ_SOURCES)) $(B)/libtools.a $(B)/libsbx.a
	$(call link,$(SHARED) -fsanitize=fuzzer $(FUZZ_DOUBLED:%=-Xlinker --wrap=%))

fuzz: fuzzer
	@tests/fuzz/run.sh $(B) long $(FUZZ_SECONDS) $(FUZZ_TARGETS)

check-fuzz: fuzzer
	@tests/fuzz/run.sh $(B) short $(FUZZ_TARGETS)
else
fuzzer fuzz check-fuzz:
	@$(MAKE) --no-print-directory SANITIZE=1 $@
endif
