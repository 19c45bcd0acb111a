# Included by tests.mk. "make check-threads" runs sandboxes on gVisor with these under ThreadSanitizer.

THREADED = bin/sbx-boot bin/sbx-exec bin/sbx-agent tests/property/mux
.PHONY: check-threads threaded-programs

ifdef THREAD_HOOKS
$(THREADED:%=$(B)/%): $(B)/obj/tests/threads/hooks.o
endif

threaded-programs:
	@$(MAKE) --no-print-directory B=build/threads/own THREAD_HOOKS=1 CFLAGS='-O1 -g -fsanitize=thread' \
		STATIC='$$(SHARED)' LDFLAGS=-Wl,--wrap=fork $(THREADED:%=build/threads/own/%)

check-threads: test-programs threaded-programs
	tests/threads/run.sh $(B) build/threads
