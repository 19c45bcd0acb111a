#include "spec/labels.h"

#include <string.h>

#include "base/text.h"

enum { MAX_LABEL_KEY = 128, MAX_LABEL_VALUE = 4096 };

int
sbx_label_option(json_object *labels, const char *argument, bool optional_value, struct sbx_error *e)
{
	size_t len = strcspn(argument, "="), total = strlen(argument);
	SBX_AUTOFREE char *key = sbx_must(strndup(argument, len));

	if (len == 0 || (len == total && !optional_value) || !sbx_utf8_valid(argument, total))
		return sbx_refuse(e, SBX_INVALID, "\"%.64s\" is not KEY=VALUE in UTF-8", argument);
	sbx_json_set(labels, key, NULL);
	sbx_json_set_str(labels, key, len < total ? argument + len + 1 : NULL);
	if (len > MAX_LABEL_KEY || total - len > MAX_LABEL_VALUE + 1 ||
	    json_object_object_length(labels) > SBX_MAX_LABELS)
		return sbx_refuse(e, SBX_LIMIT, "at most %d labels, with keys of %d bytes and values of %d",
		    SBX_MAX_LABELS, MAX_LABEL_KEY, MAX_LABEL_VALUE);
	return 0;
}

int
sbx_labels_inherit(json_object *labels, json_object *stored, struct sbx_error *e)
{
	if (!json_object_is_type(stored, json_type_object))
		return sbx_refuse(e, SBX_CORRUPT, "its labels are no object");
	SBX_JSON_EACH(stored, label) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		if (sbx_json_as_str(label.val) == NULL)
			return sbx_refuse(e, SBX_CORRUPT, "one of its labels is no text");
		sbx_buf_printf(&text, "%s=%s", label.key, sbx_json_as_str(label.val));
		if (sbx_json_get(labels, label.key) == NULL &&
		    sbx_label_option(labels, text.data, false, e) == -1)
			return -1;
	}
	return 0;
}

int
sbx_labels_check(json_object *labels, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *scratch = sbx_json_object();

	if (sbx_labels_inherit(scratch, labels, e) == -1)
		return -1;
	return json_object_equal(scratch, labels) ?
	    0 :
	    sbx_refuse(e, SBX_INVALID, "a label's key cannot hold '='");
}
