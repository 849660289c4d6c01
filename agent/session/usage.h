/* The operation `usage`: what a container has, and how much of it is in use. */
#pragma once

#include "agent/session/client.h"

request_fn usage_measure;
