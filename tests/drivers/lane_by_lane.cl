// For Oclgrind, to which a vector with one uninitialised lane gives a result that is uninitialised in all. A
// product's last vector may overhang its row, and those lanes are never stored.
#define mad(a, b, c)                                                                   \
  ({                                                                                   \
    vec mad_a = (a), mad_b = (b), mad_c = (c);                                         \
    for (int lane = 0; lane < LANES; ++lane) mad_c[lane] += mad_a[lane] * mad_b[lane]; \
    mad_c;                                                                             \
  })
