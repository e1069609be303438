/* Marks what flatnet's shared libraries export. Everything else in them is hidden. */
#pragma once

#define FLATNET_API __attribute__((visibility("default")))

/* For the few private declarations that flatnet's own program, Python module and MPI library call. They are
 * no part of the API, and may change in any release. */
#define FLATNET_INTERNAL FLATNET_API
