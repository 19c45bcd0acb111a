# CONTRIBUTING.md describes the targets. All output goes under $(B).
# WERROR=1 makes warnings errors. SANITIZE=1 builds the host tools with clang, ASan and UBSan.

B ?= build$(if $(SANITIZE),/sanitize)

all:
.PHONY: all check check-all check-firecracker check-browser check-e2b lint bench clean test-programs
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

ifneq ($(filter-out clean uninstall,$(or $(MAKECMDGOALS),all)),)
include build/config.mk
else
-include $(if $(filter clean,$(MAKECMDGOALS)),,$(wildcard build/config.mk))
endif

build/config.mk: configure.ac config.mk.in
	@command -v autoconf >/dev/null || { echo 'autoconf is missing: Debian package autoconf' >&2; exit 1; }
	@mkdir -p build
	cd build && autoconf -o configure ../configure.ac && ./configure -q --srcdir=.. $(CONFIGURE_FLAGS)

WARNINGS = -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wvla -Wno-unused-parameter $(if $(WERROR),-Werror)
LANGUAGE = -std=c17 -D_GNU_SOURCE -Ilib -Ibin -I$(B)/gen $(if $(LLHTTP_SOURCE),-isystem /usr/share/include/llhttp) $(CPPFLAGS)
ifdef SANITIZE
# The same objects serve the fuzzer, which only clang can instrument. The last flag but one keeps it from
# objecting to NULL + 0, which gcc and newer C allow. The last is how gcc announces ASan.
CC = clang
CFLAGS += -O1
WARNINGS += -Wno-missing-field-initializers
SANITIZERS = -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-coverage=stack-depth,indirect-calls \
	-fno-sanitize-recover=all -fno-omit-frame-pointer -fno-delete-null-pointer-checks -D__SANITIZE_ADDRESS__
endif
# Nothing unwinds the stack at run time, and with -g a debugger has its own tables.
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) -fPIE -ffunction-sections -fdata-sections \
	-U_FORTIFY_SOURCE $(if $(SANITIZE),$(SANITIZERS),-D_FORTIFY_SOURCE=2 -fno-asynchronous-unwind-tables) $(CFLAGS)
LINK = $(CC) $(CFLAGS) $(if $(SANITIZE),$(SANITIZERS)) -Wl,-z,relro,-z,now,--gc-sections $(LDFLAGS)

# The C library precedes libbsd for its arc4random, which asks the kernel each time. That of libbsd
# keeps its state in memory, so all clones of a virtual machine would draw the same bytes.
BASE_LIBS = -ljson-c -lnettle -lunistring -lc -lbsd -lmd
SHARED = -pie -Wl,--as-needed -larchive -lz -lssl -lcrypto -lnghttp2 $(if $(LLHTTP_SOURCE),,-lllhttp) -lmicrohttpd \
	-licuuc -lcares -lwslay $(BASE_LIBS)
STATIC = -static-pie $(BASE_LIBS)
# These run for each sandbox and each command, and loading libraries would cost more than their work.
STATIC_TOOLS = $(if $(SANITIZE)$(filter no,$(ENABLE_STATIC)),,fc-snap sbx-boot sbx-exec sbx-pool)

objects = $(patsubst %.c,$(B)/obj/%.o,$(1))
LIB_SOURCES = $(wildcard lib/*/*.c)
SOURCES = $(LIB_SOURCES) $(wildcard lib/*/gen/*.c guest/*.c bin/*.c bin/*/*.c bin/*/*/*.c)
TEST_SOURCES = $(wildcard tests/*/*.c)
TOOLS = $(basename $(notdir $(wildcard bin/*.c))) $(notdir $(patsubst %/main.c,%,$(wildcard bin/*/main.c)))
SCRIPTS = $(basename $(notdir $(wildcard bin/*.sh)))
# Further names of sbx-boot.
ALIASES = sbx-run fc-boot $(addprefix sbx-boot-,qemu gvisor ns docker)
# Only sbx's own programs start these. They are built beside the others, and installed in libexec.
LIBEXEC = sbx-agent
PROGRAMS = $(filter-out $(LIBEXEC),$(TOOLS)) $(ALIASES) sbx-build $(SCRIPTS)

all: $(addprefix $(B)/bin/,$(PROGRAMS) $(LIBEXEC))

$(B)/obj/%.o: %.c Makefile build/config.mk | $(B)/gen/config.h
	@mkdir -p $(@D)
	@echo CC $<
	@$(COMPILE) -MMD -MP -c -o $@ $<

$(B)/obj/llhttp/%.o: $(LLHTTP_SOURCE)/%.c build/config.mk
	@mkdir -p $(@D)
	@echo CC $<
	@$(COMPILE) -w -c -o $@ $<

$(B)/gen/config.h: build/config.mk
	@mkdir -p $(@D)
	@echo '#define PACKAGE_VERSION "$(VERSION)"' >$@

$(B)/gen/filters.h: $(B)/obj/lib/jail/gen/filters.o
	@$(LINK) -o $(B)/gen/filters $< -lseccomp
	@ASAN_OPTIONS=detect_leaks=0 $(B)/gen/filters >$@
$(B)/obj/lib/jail/privilege.o $(B)/obj/tests/unit/filter.o: $(B)/gen/filters.h

# The second lets tests use the parts of tools.
$(B)/libsbx.a: $(call objects,$(LIB_SOURCES) $(if $(LLHTTP_SOURCE),$(addprefix llhttp/,api.c http.c llhttp.c)))
$(B)/libtools.a: $(call objects,$(filter-out %/main.c,$(wildcard bin/*/*.c bin/*/*/*.c)))
$(B)/libsbx.a $(B)/libtools.a:
	@rm -f $@
	@$(AR) qcs $@ $^

# link LIBRARIES. A running sandbox keeps its old agent, so the file is replaced, not rewritten. Inside a
# sandbox the agent runs under another uid, hence the mode.
define link
	@mkdir -p $(@D)
	@echo LINK $@
	@$(LINK) -o $@.new $^ $(1) && chmod 755 $@.new && mv $@.new $@
endef

$(TOOLS:%=$(B)/bin/%): $(B)/bin/%: $$(call objects,$$(wildcard bin/$$*.c bin/$$*/*.c bin/$$*/*/*.c)) $(B)/libsbx.a
	$(call link,$(if $(filter $*,$(STATIC_TOOLS)),$(STATIC),$(SHARED)))

$(ALIASES:%=$(B)/bin/%): $(B)/bin/sbx-boot
	@ln -sf sbx-boot $@
$(B)/bin/sbx-build: $(B)/bin/sbx-image
	@ln -sf sbx-image $@

$(B)/obj/bin/sbx-doctor/everyday.o: bin/sbx-doctor/programs.sh
$(B)/obj/bin/sbx-image/download.o: bin/sbx-image/download.sh
$(B)/obj/bin/sbx-browser/launch.o: bin/sbx-browser/start.sh
$(B)/obj/bin/sbx-browser/page.o: bin/sbx-browser/page.js

ifdef SANITIZE
# Sanitizers cannot be linked statically.
$(B)/bin/sbx-agent: build/bin/sbx-agent
	@mkdir -p $(@D)
	cp -p --remove-destination $< $@
.PHONY: build/bin/sbx-agent
build/bin/sbx-agent:
	@$(MAKE) --no-print-directory SANITIZE= $@
else
$(B)/bin/sbx-agent: $(call objects,$(wildcard guest/*.c)) $(B)/libsbx.a
	$(call link,-larchive $(STATIC))
endif

$(SCRIPTS:%=$(B)/bin/%): $(B)/bin/%: bin/%.sh $(wildcard lib/shell/*.sh lib/desktop/*.sh) build/config.mk
	@mkdir -p $(@D)
	@awk -v version='$(VERSION)' -f build-aux/script.awk $< >$@.new && chmod 755 $@.new && mv $@.new $@

# sbx-templates finds its Dockerfile there, as it does when installed.
all: $(B)/share/sbx/images
$(B)/share/sbx/images:
	@mkdir -p $(@D) && ln -sfnr examples/images $@

include tests/tests.mk
include packaging/install.mk

clean:
	rm -rf build

-include $(patsubst %.o,%.d,$(call objects,$(SOURCES) $(TEST_SOURCES)))
