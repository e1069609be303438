// For a driver that silently cuts loops short. The guard holds a number of turns, which the compiler cannot
// know, and is cleared if a loop no longer makes them.
static void check_loops(volatile global int* guard) {
  int turns = 0;
  while (turns < *guard) ++turns;
  if (turns < *guard) *guard = 0;
}
