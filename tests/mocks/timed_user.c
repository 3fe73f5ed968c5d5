/* A loop for the timed mock driver: timed_user WAY STEPS. Each way has another reason to be slow. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LAUNCH(name, microseconds) cuLaunchKernel((CUfunction)name, 1, 1, 1, 1, 1, 1, microseconds, NULL, NULL, NULL)
#define IS(way) !strcmp(words[1], way)

int main(int count, char **words) {
  cuInit(0);
  for (int step = 0; step < atoi(words[2]); step++) {
    if (IS("host-compute")) usleep(8000);
    LAUNCH("_Z5solvePf", IS("gpu-busy") ? 8000 : 500); /* host-compute */
    for (int i = 0; i < 200 * IS("launch-bound"); i++) LAUNCH("_Z5nudgePf", 2); /* launch-bound */
    for (int i = 0; i < 200 * IS("host-sync"); i++) cuMemcpyDtoH(NULL, 0, 4); /* host-sync */
    if (IS("transfer-bound")) cuMemcpyDtoH(NULL, 0, 64 << 20); /* transfer-bound */
    if (IS("allocator-churn")) cuMemFree(0); /* allocator-churn */
    if (IS("graphs")) cuGraphLaunch(NULL, NULL);
  }
  cuCtxSynchronize();
  puts("done");
}
