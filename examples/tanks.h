/* The process that tank_training.cpp learns and tank_stream.c follows. A pump fills an upper tank, which
 * drains into a lower one, and each drains by the square root of its level. So the lower level depends on how
 * the pump has run for a long while. */
#ifndef FLATNET_EXAMPLES_TANKS_H
#define FLATNET_EXAMPLES_TANKS_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include <math.h>
#include <stdint.h>

/* Start with all but the seed at 0, for empty tanks. */
typedef struct Tanks {
  uint64_t seed;
  double pump;
  double upper;
  double lower;
} Tanks;

static inline double tanks_random(Tanks* tanks) {
  tanks->seed = tanks->seed * 6364136223846793005U + 1442695040888963407U;
  return (double)(tanks->seed >> 40) / (1 << 24);
}

/* Takes one step of time. Now and then the pump is set to a new speed between 0 and 1. */
static inline void tanks_advance(Tanks* tanks) {
  if (tanks_random(tanks) < 0.1) tanks->pump = tanks_random(tanks);
  const double between = 0.15 * sqrt(tanks->upper);
  tanks->upper = fmax(0, tanks->upper + 0.15 * tanks->pump - between);
  tanks->lower = fmax(0, tanks->lower + between - 0.12 * sqrt(tanks->lower));
}
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
