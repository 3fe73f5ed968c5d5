/* The timer records when a process called the driver and when its GPUs worked. docs/records.md has the format. */
#pragma once
#include "tracer.h"

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <dlfcn.h>
#include <time.h>

#define CUPTI(name, ...)                                      \
  ({                                                          \
    __typeof__(name) *found_ = dlsym(cupti, #name);           \
    found_ ? found_(__VA_ARGS__) : CUPTI_ERROR_NOT_SUPPORTED; \
  })

enum { KIND_TIMED_CALL = 0xff10, KIND_WORK, KIND_PHASE };
/* While counting, launches are only counted. Their rate shows how much the open window slowed the program. */
typedef enum { CLOSED, OPEN, COUNTING } Phase;

static inline uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* timer_window.c */
extern void *cupti;
extern _Atomic Phase phase;
void detach_if_asked(void);

/* timed_calls.c */
extern _Atomic uint64_t launches;
extern _Atomic bool has_graphs;
extern bool wants_stacks;
void mute_other_calls(CUpti_SubscriberHandle subscriber);
void CUPTIAPI time_call(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *given);

/* timed_work.c */
CUptiResult start_timing_work(void);
void stop_timing_work(void);
