#pragma once

#include "base/buf.h"

/* Adds the first 64 words of argv that could name a program, those of a shell script among them. For hints
 * only. */
void sbx_words_of_command(const struct sbx_list *argv, struct sbx_list *words);
