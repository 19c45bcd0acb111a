/*
 * The placeholders of secrets, and trust in the sandbox's CA. Commands get variables that name files in /dev,
 * which no snapshot of files holds. Programs that have lost those find the CA in the image's own files, from
 * which it is taken out again. See sbx-secrets(7).
 */
#pragma once

#include "agent.h"
#include "edits/edits.h"
#include "edits/key_store.h"

#define TRUST_DIR "/dev/.sbx-trust"
#define TRUST_HOSTS_ROOTS TRUST_DIR "/host.pem"

struct trust {
	struct sbx_list placeholders; /* NAME=PLACEHOLDER */
	char *certificate;	      /* in PEM, or NULL */
};

extern struct trust trust;

/* trust.c */
operation op_trust, op_roots;
/* For a claim: forgets all, and takes out of the files whatever another sandbox has left there. */
void trust_forget(void);
/* Before a command: adds the CA again to files that have been replaced. */
void trust_refresh(void);
/* Adds a text that is another once the file has changed. */
void trust_stamp(const char *path, struct sbx_buf *stamp);

/* trust_variables.c */
/* Completes a command's variables, and makes the files that they name. */
void trust_add_variables(struct sbx_list *env);
/* Makes them ahead, for a command with no variables of its own. */
void trust_prepare_files(void);
/* Adds the names of those that sudo can pass on without letting its caller run code. */
void trust_name_variables(struct sbx_buf *names);

/* trust_image.c */
void trust_image_add(void);
void trust_image_stamp(struct sbx_buf *stamp);

/* trust_java.c */
#define TRUST_JVMS "/usr/lib/jvm"
/* Adds the real paths of the key stores that Java reads by default, where only root can change them. */
void trust_java_find(struct sbx_list *paths);
