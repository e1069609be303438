/* Checks that a stream is quiet from its first call, for each model that write_models.cpp has listed. It is
 * linked with the calls of one language. */
#include "quiet_streams.h"

#include <stdio.h>
#include <string.h>

#include "watch.h"

static char path[100];
static int failed_plays;

static void prepare(void) { make_streams(path, strlen(path)); }

static void work(void) { failed_plays += play_streams() != 0; }

int main(void) {
  int runs = 0;
  int quiet = 0;
  check_counters();
  FILE* const list = fopen("models.txt", "r");
  if (list == NULL) return 1;
  for (; fscanf(list, "%99s", path) == 1; runs += 2) {
    quiet += is_quiet(path, prepare, work, 0);
    quiet += is_quiet(path, prepare, work, 1);
  }
  fclose(list);
  printf("%d of %d runs were quiet, and a call failed in %d\n", quiet, runs, failed_plays);
  return runs > 0 && quiet == runs && failed_plays == 0 ? 0 : 1;
}
