#include "base/words.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { MAX_WORDS = 64 };

void
sbx_words_of_command(const struct sbx_list *argv, struct sbx_list *words)
{
	char word[PATH_MAX];

	if (argv->len > 0)
		sbx_list_add(words, argv->items[0]);
	for (size_t i = 1; i < argv->len; i++) {
		for (const char *at = argv->items[i]; *at != '\0' && words->len < MAX_WORDS;) {
			size_t len = strcspn(at, " \t\n;&|()<>`'\"");

			if (len > 0 && len < sizeof(word) && at[0] != '-') {
				snprintf(word, sizeof(word), "%.*s", (int)len, at);
				sbx_list_add(words, word);
			}
			at += len > 0 ? len : 1;
		}
	}
}
