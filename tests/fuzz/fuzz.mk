# Included by tests.mk. "make fuzz" runs each target for FUZZ_SECONDS, and "make check-fuzz" for a moment.

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?=
.PHONY: fuzzer fuzz check-fuzz

ifdef SANITIZE
FUZZ_SOURCES = $(wildcard tests/fuzz/*.c)
# tests/fuzz/doubles.c stands in for these.
FUZZ_DOUBLED = connect fork posix_spawn usleep arc4random_buf sbx_idmap_enter sbx_tar_confine sbx_stream_confine sbx_devtools_call \
	MHD_create_response_from_buffer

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
