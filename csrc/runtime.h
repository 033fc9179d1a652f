// Threads and memory, compiled once for all instruction sets.
#pragma once

#include <cstddef>

#include "view.h"

namespace fastrec {

// Finds torch's thread pool in the library at `path`, which must be loaded already.
void attach_to_torch(const char* path);

// Not to be asked from inside a worker, where torch's answer varies.
Index thread_count();

// Calls body(worker, context) for each worker below `workers` on torch's threads, and rethrows
// the first exception once all have ended.
void run_workers(Index workers, void (*body)(Index, void*), void* context);

// Whether AVX-512's products of bfloat16 pairs exist, and run as fast as those of floats.
bool has_bfloat16_products();

// Uninitialised memory that starts on a cache line.
void* allocate(std::size_t bytes);
void release(void* memory) noexcept;

// Asks for huge pages under memory that is about to be written whole. On fresh memory, faults on
// small pages cost more than most kernels do.
void prefer_huge_pages(void* memory, std::size_t bytes);

}  // namespace fastrec
