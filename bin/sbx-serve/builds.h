/*
 * Building a team's templates. The gateway turns a request into a job, which a process of its own runs. That
 * process outlives the gateway, and notes the result in the template's record.
 */
#pragma once

#include "base/units.h"
#include "built.h"
#include "serve.h"

/* With a job on stdin and the build's locked directory as stdout, this has sbx-serve run it. */
#define BUILD_OPTION "--run-build"
#define UPLOAD_PATH "/template-uploads/"

/* builds.c */
extern struct build_limits {
	int64_t at_once, upload_bytes;
} build_limits;
handler request_build, start_build, get_build_status;
/* Opens the template of the route's first argument, and returns the build of its second. */
json_object *open_build(struct exchange *x, struct built *b);

/* build_files.c: the archives of COPY, by the hashes that the client gives them. */
handler offer_upload, take_upload;
int set_upload_limit(const char *size, struct sbx_error *e);
int check_files_hash(const char *hash, struct sbx_error *e);
/* Gives dir a link to the team's upload. */
int link_upload(const char *team, const char *hash, int dir, struct sbx_error *e);

/* build_base.c */
/*
 * Sets the job's "base", which is a name in the store, and if that has to be fetched its "reference" and
 * perhaps a "login". "inherits" says that the base's account and working directory hold, and "prepared" that
 * it is a build.
 */
int choose_base(struct exchange *x, json_object *job);
int fetch_base(json_object *job, struct sbx_error *e);

/* build_steps.c */
/*
 * Sets the job's "steps" for sbx-build, "origins" with the name that the client has for each of those, and
 * "uploads" with their hashes as keys.
 */
int translate_steps(json_object *request, json_object *job, struct sbx_error *e);
/* Starts the text of a step that the client has not asked for. */
#define OWN_STEP '('

/* build_log.c */
struct build_log {
	int fd;
	size_t bytes;
	struct sbx_buf line; /* what has come of the next */
};
#define BUILD_LOG_FILE "log"
void build_log_add(struct build_log *log, const char *level, const char *text);
/* Takes what sbx-build writes to stderr. A len of 0 is the end. */
void build_log_feed(struct build_log *log, const char *data, size_t len);
/* Opens the request's build, leaves b unlocked, and returns the entries that the query asks for. */
json_object *open_build_log(struct exchange *x, struct built *b, json_object **build);
handler get_build_logs;

/* builder.c: sbx-serve with BUILD_OPTION or DROP_OPTION. */
bool is_builder(int argc, char *argv[]);
int builder_main(char *argv[]);
/* Starts a sandbox that ends with the process of the build. */
json_object *build_boot(json_object *job, json_object *spec, struct sbx_error *e);
/* The most that its base may expand to, and that its steps may add. */
int64_t build_max_bytes(json_object *job);
