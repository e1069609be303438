/* The program's own malloc and lock functions take the place of the C library's, in every library and in the
 * loader too. A seccomp filter turns each system call of the watched thread into a signal. */
/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming,readability-inconsistent-*) */
#define _GNU_SOURCE
#include "watch.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Machine code that has not run before may be mapped in, which a library cannot prevent. Memory that was
 * allocated but never touched shows as many more faults than this. */
enum { FAULTS_OF_CODE = 8, STACK_BYTES = 2 << 20, SKIPPED = 77 };

typedef struct Counts {
  long allocations, locks, system_calls, page_faults;
} Counts;

typedef struct Job {
  void (*prepare)(void);
  void (*work)(void);
  Counts counts;
} Job;

static __thread volatile Counts own;

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void* memory);

/* Counts a new block, and drops its pages. So its first use faults, even where an earlier block has lain. */
static void* as_new(void* memory, size_t bytes) {
  const size_t page = (size_t)getpagesize();
  const size_t before = -(uintptr_t)memory % page;
  ++own.allocations;
  if (memory != NULL && bytes >= before + page)
    madvise((char*)memory + before, (bytes - before) / page * page, MADV_DONTNEED);
  return memory;
}

void* malloc(size_t bytes) { return as_new(__libc_malloc(bytes), bytes); }

void* calloc(size_t count, size_t bytes) { return as_new(__libc_calloc(count, bytes), count * bytes); }

void* realloc(void* memory, size_t bytes) {
  ++own.allocations;
  return __libc_realloc(memory, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) {
  return as_new(__libc_memalign(alignment, bytes), bytes);
}

int posix_memalign(void** memory, size_t alignment, size_t bytes) {
  *memory = aligned_alloc(alignment, bytes);
  return *memory == NULL ? ENOMEM : 0;
}

void free(void* memory) {
  if (memory != NULL) ++own.allocations;
  __libc_free(memory);
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define COUNT_LOCK(name, Lock)                                                      \
  int name(Lock* lock) {                                                            \
    static int (*_Atomic next)(Lock*);                                              \
    if (next == NULL) next = __extension__(int (*)(Lock*)) dlsym(RTLD_NEXT, #name); \
    ++own.locks;                                                                    \
    return next(lock);                                                              \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

COUNT_LOCK(pthread_mutex_lock, pthread_mutex_t)
COUNT_LOCK(pthread_mutex_trylock, pthread_mutex_t)
COUNT_LOCK(pthread_rwlock_rdlock, pthread_rwlock_t)
COUNT_LOCK(pthread_rwlock_wrlock, pthread_rwlock_t)
COUNT_LOCK(pthread_spin_lock, pthread_spinlock_t)

/* C++ takes this lock to initialise a function's static variable. A C program may have its library only by
 * way of dlopen, where RTLD_NEXT does not look. */
int __cxa_guard_acquire(int64_t* guard) {
  static int (*_Atomic next)(int64_t*);
  if (next == NULL)
    next = __extension__(int (*)(int64_t*)) dlsym(dlopen("libstdc++.so.6", RTLD_LAZY), "__cxa_guard_acquire");
  ++own.locks;
  return next(guard);
}

static void count_system_call(int number) {
  (void)number;
  ++own.system_calls;
}

/* From here on, the thread can only count its page faults, return from the signal and end. */
static void trap_system_calls(void) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getrusage, 3, 0),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 2, 0),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};
  const struct sigaction action = {.sa_handler = count_system_call};
  sigaction(SIGSYS, &action, NULL);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0)
    return;
  perror("system calls cannot be counted here");
  exit(SKIPPED);
}

static long page_faults(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

static void* run_job(void* argument) {
  Job* const job = argument;
  if (job->prepare != NULL) job->prepare();
  if (job->work == NULL) return NULL;
  trap_system_calls();
  own = (Counts){.page_faults = -page_faults()};
  job->work();
  own.page_faults += page_faults();
  job->counts = own;
  /* The C library's way of ending a thread makes other calls first. */
  syscall(SYS_exit, 0);
  return NULL;
}

/* The thread gets a stack whose pages are all present, as a real-time thread should. */
static Counts on_new_thread(Job job) {
  void* const stack =
      mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  pthread_attr_t attributes;
  pthread_t thread;
  if (stack == MAP_FAILED || pthread_attr_init(&attributes) != 0 ||
      pthread_attr_setstack(&attributes, stack, STACK_BYTES) != 0 ||
      pthread_create(&thread, &attributes, run_job, &job) != 0 || pthread_join(thread, NULL) != 0)
    abort();
  pthread_attr_destroy(&attributes);
  munmap(stack, STACK_BYTES);
  return job.counts;
}

static char* volatile untouched;

static void allocate_pages(void) { untouched = malloc(1 << 20); }

static void break_every_rule(void) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  memset(untouched, 1, 1 << 20);
  char* const moved = realloc(untouched, 1 << 20);
  if (moved != NULL) untouched = moved;
  pthread_mutex_lock(&mutex);
  pthread_mutex_unlock(&mutex);
  syscall(SYS_getppid);
}

void check_counters(void) {
  const Counts counts = on_new_thread((Job){.prepare = allocate_pages, .work = break_every_rule});
  free(untouched);
  if (counts.allocations > 0 && counts.locks == 1 && counts.system_calls > 0 &&
      counts.page_faults > FAULTS_OF_CODE)
    return;
  puts("a counter does not fire");
  exit(1);
}

int is_quiet(const char* name, void (*prepare)(void), void (*work)(void), int on_one_thread) {
  if (!on_one_thread) on_new_thread((Job){.prepare = prepare});
  const Counts counts = on_new_thread((Job){.prepare = on_one_thread ? prepare : NULL, .work = work});
  if (counts.allocations + counts.locks + counts.system_calls == 0 && counts.page_faults <= FAULTS_OF_CODE)
    return 1;
  printf("%s, on %s thread: %ld allocations, %ld locks, %ld system calls, %ld page faults\n", name,
         on_one_thread ? "the making" : "a fresh", counts.allocations, counts.locks, counts.system_calls,
         counts.page_faults);
  return 0;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming,readability-inconsistent-*) */
