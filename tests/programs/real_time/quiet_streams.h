/* The calls that each language gives to quiet_streams.c. */
#ifndef FLATNET_TESTS_QUIET_STREAMS_H
#define FLATNET_TESTS_QUIET_STREAMS_H

/* NOLINTBEGIN(modernize-*): this is C. */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Loads a model, makes two streams of it in place of any earlier ones, frees the model, and fills the arrays
 * that the streams will use. */
void make_streams(const char* path, size_t length);
/* Runs blocks of 1, 2, 7, 64 and 67 steps in both precisions. After each, one stream takes the other's state,
 * and that one is reset. Returns 0 if every call succeeds. */
int play_streams(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
