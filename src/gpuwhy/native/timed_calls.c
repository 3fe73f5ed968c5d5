/* Times the driver calls that queue work, wait for it or manage memory. */
#include "timer.h"

#include <string.h>

typedef enum { UNSEEN, IGNORED, TIMED, LAUNCH } Treatment;
typedef struct {
  uint64_t start, end;
  uint32_t name, correlation;
} TimedCall;

_Atomic uint64_t launches;
_Atomic bool has_graphs;
bool wants_stacks;
static _Atomic unsigned char treatments[MAX_IDS];
static const char *const TIMED_PARTS[] = {"Memcpy",    "Memset",       "Synchronize", "MemAlloc",
                                          "MemFree",   "MemHostAlloc", "MemMap",      "MemUnmap",
                                          "MemCreate", "MemRelease",   "ModuleLoad",  "LibraryLoad"};

static Treatment treatment_by_name(const char *name) {
  for (size_t part = 0; part < sizeof TIMED_PARTS / sizeof *TIMED_PARTS; part++)
    if (strstr(name, TIMED_PARTS[part])) return TIMED;
  return strstr(name, "Launch") && !strstr(name, "Host") ? LAUNCH : IGNORED;
}

static bool shows_a_graph(const char *name) { return strstr(name, "GraphLaunch") || strstr(name, "GraphInstantiate"); }

/* torch makes several other calls for each launch, and CUPTI slows each one that it reports. A muted call stays so
   when its domain is enabled again, and closing the window needs to hear cuDeviceGet. */
void mute_other_calls(CUpti_SubscriberHandle subscriber) {
  const char *name;
  for (uint32_t id = 1; id < RUNTIME_IDS; id++)
    if (!CUPTI(cuptiGetCallbackName, CUPTI_CB_DOMAIN_DRIVER_API, id, &name) && name &&
        treatment_by_name(name) == IGNORED && !shows_a_graph(name) && strcmp(name, "cuDeviceGet"))
      CUPTI(cuptiEnableCallback, 0, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
}

static Treatment treatment_of(uint32_t id, const char *name) {
  if (treatments[id]) return treatments[id];
  Treatment found = treatment_by_name(name);
  if (shows_a_graph(name)) has_graphs = true;
  if (found != IGNORED) names_write("call\t%u %s\n", id, name);
  return treatments[id] = found;
}

void CUPTIAPI time_call(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *given) {
  const CUpti_CallbackData *data = given;
  bool is_exit = data->callbackSite == CUPTI_API_EXIT;
  if (phase == CLOSED) {
    if (is_exit) detach_if_asked();
    return;
  }
  id += domain == CUPTI_CB_DOMAIN_RUNTIME_API ? RUNTIME_IDS : 0;
  Treatment treatment = id < MAX_IDS && data->functionName ? treatment_of(id, data->functionName) : IGNORED;
  if (treatment == IGNORED || !data->correlationData) return;
  if (!is_exit) {
    launches += treatment == LAUNCH;
    *data->correlationData = phase == OPEN ? now() : 0;
    return;
  }
  Thread *thread = *data->correlationData && phase == OPEN ? this_thread() : NULL;
  if (!thread) return;
  TimedCall call = {*data->correlationData, now(), id, data->correlationId};
  Head head = {.kind = KIND_TIMED_CALL, .thread = thread->id, .stack = wants_stacks ? current_stack(thread) : 0};
  trace_write(head, &call, sizeof call, NULL);
}
