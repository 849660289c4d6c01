/* The calls that stream, in one direction or the other. Each is the handler of a route. */
#pragma once

#include "gateway/request.h"

/* events.c */
int events_of_new_command(struct request *request, struct error *err);
int events_of_running_command(struct request *request, struct error *err);
int events_of_directory(struct request *request, struct error *err);

/* input.c */
int input_send(struct request *request, struct error *err);
int input_stream(struct request *request, struct error *err);
int input_close(struct request *request, struct error *err);

int download_file(struct request *request, struct error *err);
int upload_files(struct request *request, struct error *err);
