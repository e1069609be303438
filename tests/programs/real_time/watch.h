/* Counts what a piece of work does that real-time code must not: allocations, locks, system calls and page
 * faults. It needs Linux and glibc. */
#ifndef FLATNET_TESTS_WATCH_H
#define FLATNET_TESTS_WATCH_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

/* Ends the program with a failure unless each counter fires on work that it should count. Where the system
 * cannot count its calls, as under an emulator, it ends the program with the status 77. */
void check_counters(void);

/* Calls `prepare` and then `work`, on one new thread or each on its own. Returns 1 if the work was quiet,
 * and otherwise prints the counts under the name and returns 0. */
int is_quiet(const char* name, void (*prepare)(void), void (*work)(void), int on_one_thread);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
