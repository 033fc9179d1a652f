#include "runtime/threads.h"

#include <dlfcn.h>

#include <atomic>
#include <exception>
#include <stdexcept>
#include <string>

namespace fastrec {
namespace {

// From torch's stable C interface, torch/csrc/stable/c/shim.h. Both return 0 on success.
std::int32_t (*torch_parallel_for)(Index, Index, Index, void (*)(Index, Index, void*), void*);
std::int32_t (*torch_get_num_threads)(std::uint32_t*);

template <class Function>
void look_up(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function) throw std::runtime_error(std::string("this torch does not export ") + name);
}

}  // namespace

void attach_to_torch(const char* path) {
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) throw std::runtime_error(std::string(path) + " is not loaded");
  look_up(library, "torch_parallel_for", torch_parallel_for);
  look_up(library, "torch_get_num_threads", torch_get_num_threads);
}

Index thread_count() {
  std::uint32_t threads = 1;
  torch_get_num_threads(&threads);
  return threads;
}

void run_workers(Index workers, void (*body)(Index, void*), void* context) {
  if (workers == 1) return body(0, context);
  struct Job {
    void (*body)(Index, void*);
    void* context;
    std::atomic<bool> failed;
    std::exception_ptr error;
  } job{body, context, false, nullptr};
  const auto run = [](Index begin, Index end, void* pointer) {
    Job& shared = *static_cast<Job*>(pointer);
    try {
      for (Index worker = begin; worker < end; ++worker) shared.body(worker, shared.context);
    } catch (...) {
      if (!shared.failed.exchange(true)) shared.error = std::current_exception();
    }
  };
  if (torch_parallel_for(0, workers, 1, run, &job)) {
    throw std::runtime_error("torch could not start its threads");
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace fastrec
