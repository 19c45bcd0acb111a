/*
 * The placeholders of secrets, and trust in the sandbox's CA. Commands get variables that name files in /dev,
 * which no snapshot of files holds. Programs that have lost those find the CA in the image's own files, from
 * which it is taken out again. See sbx-secrets(7).
 */
#pragma once

#include "agent.h"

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
/* Gives path this content and mode 0644, or else the attributes of like, whole or not at all. */
struct stat;
bool trust_write(const char *path, const struct sbx_buf *text, const struct stat *like);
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
void trust_image_remove(void);
void trust_image_stamp(struct sbx_buf *stamp);

/* trust_java.c */
/* Makes a key store with the CA, and with the certificates of Java's store at path, or else those of pem. */
#define TRUST_JAVA_PASSWORD "changeit"
void trust_java_store(const char *path, const char *pem, struct sbx_buf *store);
#define TRUST_JVMS "/usr/lib/jvm"
/* Adds the real paths of the key stores that Java reads by default, where only root can change them. */
void trust_java_find(struct sbx_list *paths);
/* Makes a store in JKS of one in PKCS #12. Returns false for any other, and if its content is encrypted. */
bool trust_java_convert(const struct sbx_buf *other, struct sbx_buf *store);
/* These change a store in JKS with the usual password, and return false for any other. */
bool trust_java_add(struct sbx_buf *store);
/* This returns false too if the CA is not there. */
bool trust_java_cut(struct sbx_buf *store);
/* Adds the bytes of the first certificate in pem. */
bool trust_decode(const char *pem, struct sbx_buf *der);
