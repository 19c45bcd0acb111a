# Builds and tests a C project that nobody has vetted, with every step in a sandbox of its own:
#
#	make -j8 -k check
#
# A step sees the host's compiler and its own inputs, and only its target comes back. So a source file cannot
# include the host's secrets, a test cannot disturb another, and interrupting make leaves no sandbox behind.
# This file runs on the host, so it must be yours, and so must the names of the sources.

RUN = sbx-run -i host --timeout 1m --no-stdin
CFLAGS = -O2 -Wall -I.

HEADERS = $(wildcard *.h)
OBJECTS = $(patsubst %.c,out/%.o,$(wildcard *.c))
LOGS = $(patsubst tests/%.c,out/%.log,$(wildcard tests/*.c))

.PHONY: all check clean
.DELETE_ON_ERROR:
.SECONDARY:

all: $(OBJECTS)
check: $(LOGS)

out/%.o: %.c $(HEADERS)
	$(RUN) $(^:%=--put %) --get $(@F):$@ -- cc $(CFLAGS) -c $<

out/%.test: tests/%.c $(OBJECTS) $(HEADERS)
	$(RUN) $(^:%=--put %) --get $(@F):$@ -- cc $(CFLAGS) -o $(@F) $(notdir $< $(OBJECTS))

out/%.log: out/%.test
	$(RUN) --put $< -- ./$(<F) >$@

clean:
	rm -rf out
