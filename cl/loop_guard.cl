// Detects a driver that silently cuts loops short. `guard` holds a number of iterations that the compiler
// cannot know, and is cleared if a loop no longer makes that many.
static void check_loops(volatile global int* guard) {
  int iterations = 0;
  while (iterations < *guard) ++iterations;
  if (iterations < *guard) *guard = 0;
}
