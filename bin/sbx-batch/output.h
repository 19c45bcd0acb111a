/* A job's output. sbx-exec passes it on as it comes, so that it waits on disk until the result is made. */
#pragma once

#include "client/capture.h"

struct sbx_job_output {
	struct sbx_capture streams[2];
};

#define SBX_AUTOOUTPUT SBX_AUTO(sbx_job_output_free)
void sbx_job_output_free(struct sbx_job_output *out);

/* As sbx_call_for_record, for an sbx-exec that has SBX_FRAMES_OPTION. */
int sbx_job_output_collect(struct sbx_job_output *out, char *const argv[], int in, json_object **record,
    struct sbx_error *e);
