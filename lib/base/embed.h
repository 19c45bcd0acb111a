#pragma once

/* Defines name as the text of a file in the source tree. The Makefile must list it for the object file. */
#define SBX_EMBED(name, path) \
	__asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
	extern const char name[] /* NOLINT(bugprone-macro-parentheses) */
