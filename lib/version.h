#pragma once

#define SUNABA_VERSION "0.1.0"
