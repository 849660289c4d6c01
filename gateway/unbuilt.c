/* The routes of a part that is not linked in answer 501. */
#include "gateway/router.h"

__attribute__((weak)) const struct route lifecycle_routes[] = { { 0 } };
__attribute__((weak)) const struct route inside_routes[] = { { 0 } };
__attribute__((weak)) const struct route preview_routes[] = { { 0 } };
__attribute__((weak)) const struct route console_routes[] = { { 0 } };

__attribute__((weak)) int preview_serve(UNUSED struct request *request, UNUSED const char *id,
					UNUSED unsigned port, struct error *err)
{
	return error_msg(err, ENOSYS, "this gateway has no previews");
}
