/*
 * The user's way to the API server. Calls block, and fail with the codes of lib/kube/client.h. A
 * cluster is for one thread. A child of fork() may go on using it, and makes its own connections.
 */
#pragma once

#include "cli/kube/transfer.h"
#include "cli/options.h"
#include "lib/kube/kinds.h"

struct cluster {
	struct kube_config *config; /* its credentials change as they are renewed */
	char *namespace;
	struct cluster_state *state;
};

/* --namespace, --context and --kubeconfig, for every verb that calls cluster_open(). */
extern const struct option cluster_options[];

/* The names of the kubeconfig's contexts. */
int cluster_contexts(struct strv *out, struct error *err);

int cluster_open(struct cluster *ret, struct error *err);
void cluster_done(struct cluster *cluster);
#define auto_cluster __attribute__((cleanup(cluster_done)))

/* The context in use, or NULL in a pod; and the file that --kubeconfig names, or NULL. */
const char *cluster_context(const struct cluster *cluster);
const char *cluster_kubeconfig(void);
/* What --namespace says, or NULL. */
const char *cluster_namespace_given(void);

/*
 * The same connection, for another namespace. "" lists all of them, and NULL is for the kinds that
 * have none. It only borrows.
 */
static inline struct cluster cluster_in(const struct cluster *cluster, const char *namespace)
{
	return (struct cluster){ cluster->config, (char *)namespace, cluster->state };
}

/* The path of an object, or with no name of all. Refuses what would change the URL's meaning. */
int cluster_path(const struct cluster *cluster, const struct kube_resource *resource,
		 const char *name, const char *suffix, char out[KUBE_PATH_SIZE], struct error *err);

/* In all of these, ret may be NULL. Those with a body take the reference, as from json_pack(). */
int cluster_get(const struct cluster *cluster, const struct kube_resource *resource,
		const char *name, json_t **ret, struct error *err);
/* An array, from as many pages as it takes. The selectors of labels and fields may be NULL. */
int cluster_list(const struct cluster *cluster, const struct kube_resource *resource,
		 const char *labels, const char *fields, json_t **ret, struct error *err);
/* A field that the server does not know is an error. */
int cluster_create(const struct cluster *cluster, const struct kube_resource *resource,
		   json_t *body, json_t **ret, struct error *err);
/* A JSON merge patch. */
int cluster_patch(const struct cluster *cluster, const struct kube_resource *resource,
		  const char *name, json_t *body, json_t **ret, struct error *err);
/* With a UID, another object of that name counts as none: ENOENT. */
int cluster_delete(const struct cluster *cluster, const struct kube_resource *resource,
		   const char *name, const char *uid, struct error *err);
/* Any other request, such as to a subresource. */
int cluster_send(const struct cluster *cluster, enum kube_verb verb, const char *path, json_t *body,
		 json_t **ret, struct error *err);

struct cluster_reader {
	int (*take)(void *ctx, struct span bytes, struct error *err);
	/* Optional, and called about ten times a second. */
	int (*tick)(void *ctx, struct error *err);
	void *ctx;
};

/* A GET whose answer may have no end. A callback ends it with any result but 0, which it returns.
 */
int cluster_stream(const struct cluster *cluster, const char *path,
		   const struct cluster_reader *reader, struct error *err);

/* For a connection of one's own: kube_http_prepare(), once expired credentials are renewed. */
int cluster_prepare(const struct cluster *cluster, struct kube_http *http, const char *path,
		    unsigned timeout_s, struct error *err);
/* The error for a connection that failed. */
int cluster_unreachable(const struct cluster *cluster, const struct kube_http *http,
			CURLcode result, struct error *err);
/* The error for an answer with that HTTP status. */
int cluster_refusal(long status, struct span body, struct error *err);
