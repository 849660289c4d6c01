/* The two documents that we read from an S3 server, which may say anything. No I/O. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

#define S3_CODE_SIZE 64
#define S3_TOKEN_SIZE 2048

/* The code of an error, such as NoSuchKey, or else "". The rest may quote our credentials. */
void s3_error_code(struct span body, char ret[S3_CODE_SIZE]);

/*
 * Adds a page of ListObjectsV2 to `objects`, as times in Unix seconds by key. It leaves out keys
 * that we would never write. ret_token is what asks for the next page, or "" after the last.
 */
int s3_page_parse(struct span body, json_t *objects, char ret_token[S3_TOKEN_SIZE],
		  struct error *err);
