/* Which of the controller's queues run, and which objects their keys stand for. */
#pragma once

#include "controller/controller.h"

/* Starts and stops them, after a change to `leading` or `damaged`, or once the caches are synced.
 */
void queues_review(struct controller *controller);
/* Adds the key of each object of the cache. */
void queues_add_all(struct controller *controller, enum cache_id cache, enum queue_id queue);
/* Those of the objects that the controller makes if they are missing. */
void queues_add_singletons(struct controller *controller);
/* Both, for every queue. */
void queues_fill(struct controller *controller);
/* A queue that does not run would keep the name of every object that there ever was. */
void queues_prune(struct controller *controller);
