/* The rules that --allow stands for. No I/O. */
#pragma once

#include "lib/json.h"
#include "lib/text.h"

/*
 * An EgressPolicy's `allow`, from texts such as "example.com,*.example.com", "db.example.com:5432",
 * "203.0.113.0/24:22" or "*". ret may be NULL.
 */
int allowance_parse(const struct strv *texts, json_t **ret, struct error *err);
