// Access to torch's thread pool.
#pragma once

#include "runtime/view.h"

namespace fastrec {

// Finds torch's thread pool in the library at `path`, which must be loaded already.
void attach_to_torch(const char* path);

// Returns torch's thread count. Do not call it inside a worker, where torch's answer varies.
Index thread_count();

// Calls body(worker, context) for each worker below `workers` on torch's threads, and rethrows
// the first exception once all have ended.
void run_workers(Index workers, void (*body)(Index, void*), void* context);

}  // namespace fastrec
