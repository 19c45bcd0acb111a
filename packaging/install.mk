# Included by the Makefile: installing.

PREFIX ?= $(or $(CONFIGURED_PREFIX),/usr/local)
BINDIR ?= $(PREFIX)/bin
MANDIR ?= $(PREFIX)/share/man
PAGES = $(notdir $(wildcard man/*.[1-8]))

.PHONY: install uninstall
install: all
	install -d '$(DESTDIR)$(BINDIR)'
	install -m 755 $(PROGRAMS:%=$(B)/bin/%) '$(DESTDIR)$(BINDIR)'
	for page in $(PAGES); do \
		install -D -m 644 "man/$$page" '$(DESTDIR)$(MANDIR)'"/man$${page##*.}/$$page" || exit; \
	done

uninstall:
	for program in $(PROGRAMS); do rm -f '$(DESTDIR)$(BINDIR)'"/$$program"; done
	for page in $(PAGES); do rm -f '$(DESTDIR)$(MANDIR)'"/man$${page##*.}/$$page"; done
