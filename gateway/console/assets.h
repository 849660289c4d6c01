/* The console's files, which are part of the program. */
#pragma once

#include "gateway/request.h"

/* Answers with the file that the operand names, or with the page if there is none. */
int assets_serve(struct request *request, struct error *err);
