// A loop with one chosen reason to be slow: slow WAY [--fixed]
#include <chrono>
#include <cstdio>
#include <cstring>
#include <vector>

const int COUNT = 1 << 24, STEPS = 300;

__global__ void relax(float *values, int rounds) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = values[i];
  for (int round = 0; round < rounds; round++) value = value * 0.999f + 0.5f;
  values[i] = value;
}

__global__ void nudge(float *values) { values[threadIdx.x] += 1; }

int main(int argc, char **argv) {
  auto slow = [&](const char *way) { return argc == 2 && !strcmp(argv[1], way); };
  std::vector<float> host(COUNT, 1);
  float *values, first;
  cudaMalloc(&values, COUNT * sizeof(float));
  cudaMemset(values, 0, COUNT * sizeof(float));
  relax<<<1, 256>>>(values, 1);
  cudaDeviceSynchronize();
  auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < STEPS; step++) {
    if (slow("transfer-bound"))
      cudaMemcpy(values, host.data(), COUNT * sizeof(float), cudaMemcpyHostToDevice);  // transfer-bound
    relax<<<COUNT / 256, 256>>>(values, 3000);
    for (int i = 0; i < 200; i++) {
      nudge<<<1, 32>>>(values);
      if (slow("host-sync")) cudaMemcpy(&first, values, sizeof first, cudaMemcpyDeviceToHost);  // host-sync
    }
  }
  cudaDeviceSynchronize();
  std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  printf("%.2f ms/step\n", took.count() / STEPS);
}
