#include "node/questions.h"

int question_start(UNUSED const json_t *plan, UNUSED const json_t *asked,
		   UNUSED question_done_fn *fn, UNUSED void *ctx, UNUSED struct question **ret,
		   struct error *err)
{
	return error_msg(err, ENOSYS, "this node does not know that question");
}

void question_cancel(UNUSED struct question *question)
{
}
