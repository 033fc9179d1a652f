// The Python module. It reads tensors through their Python attributes and so links no libtorch.
#include <pybind11/pybind11.h>

#include <cstring>
#include <string>
#include <tuple>

#include "kernels.h"
#include "runtime.h"

namespace py = pybind11;

namespace fastrec {
namespace {

// Looked up once and never freed, since they may be needed until the interpreter ends.
struct Torch {
  py::handle data_ptr, dtype, is_cpu, shape, stride;
  std::tuple<py::handle, DType, int> dtypes[6];  // with the bytes of a value
} torch;

void attach() {
  const py::module_ module = py::module_::import("torch");
  const auto dtype = [&](const char* name) { return py::object(module.attr(name)).release(); };
  const auto name = PyUnicode_InternFromString;
  torch = {name("data_ptr"),
           name("dtype"),
           name("is_cpu"),
           name("shape"),
           name("stride"),
           {{dtype("float32"), DType::f32, 4},
            {dtype("bfloat16"), DType::bf16, 2},
            {dtype("float16"), DType::f16, 2},
            {dtype("float64"), DType::f64, 8},
            {dtype("int64"), DType::i64, 8},
            {dtype("int32"), DType::i32, 4}}};
  // A search that starts from torch's own extension goes on into libtorch_cpu.
  attach_to_torch(module.attr("_C").attr("__file__").cast<std::string>().c_str());
}

py::object call(py::handle object, py::handle method) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

View view_of(py::handle tensor) {
  View view{nullptr, DType::none, 0, {1, 1, 1}, {1, 1, 1}};
  if (tensor.is_none()) return view;
  if (py::getattr(tensor, torch.is_cpu).ptr() != Py_True) refuse("a tensor", "is not on the CPU");
  const py::object dtype = py::getattr(tensor, torch.dtype);
  for (const auto& [known, code, bytes] : torch.dtypes) {
    if (dtype.is(known)) view.dtype = code, view.item_bytes = bytes;
  }
  if (view.dtype == DType::none) refuse("a tensor", "has a dtype that no kernel takes");
  const py::tuple shape = py::getattr(tensor, torch.shape), stride = call(tensor, torch.stride);
  if (shape.size() > 3) refuse("a tensor", "has more than three axes");
  if (stride.size() != shape.size()) refuse("a tensor", "has no stride for each axis");
  bool empty = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    view.size[axis] = PyLong_AsLongLong(PyTuple_GET_ITEM(shape.ptr(), axis));
    view.stride[axis] = PyLong_AsLongLong(PyTuple_GET_ITEM(stride.ptr(), axis));
    empty |= view.size[axis] == 0;
  }
  view.data = static_cast<char*>(PyLong_AsVoidPtr(call(tensor, torch.data_ptr).ptr()));
  if (PyErr_Occurred()) throw py::error_already_set();
  if (!view.data && !empty) refuse("a tensor", "has no storage");
  return view;
}

}  // namespace
}  // namespace fastrec

template <>
struct py::detail::type_caster<fastrec::View> {
  PYBIND11_TYPE_CASTER(fastrec::View, const_name("Tensor"));
  bool load(handle source, bool) {
    value = fastrec::view_of(source);
    return true;
  }
};

template <>
struct py::detail::type_caster<fastrec::UpdateRule> {
  PYBIND11_TYPE_CASTER(fastrec::UpdateRule, const_name("Rule"));
  bool load(handle source, bool) {
    double numbers[sizeof value / sizeof(double)];
    const auto given = source.cast<py::tuple>();
    for (std::size_t i = 0; i < std::size(numbers); ++i) numbers[i] = given[i].cast<double>();
    std::memcpy(&value, numbers, sizeof value);
    return true;
  }
};

namespace fastrec {
namespace {

void prefer_huge_pages_at(std::uintptr_t address, std::size_t bytes) {
  prefer_huge_pages(reinterpret_cast<void*>(address), bytes);
}

template <Isa isa>
void add_kernels(py::module_& parent, const char* name) {
  using K = Kernels<isa>;
  py::module_ module = parent.def_submodule(name);
  parent.attr("instruction_sets")[name] = module;
  module.attr("has_bfloat16_products") = isa == Isa::avx512 && has_bfloat16_products();
  const py::call_guard<py::gil_scoped_release> unlocked;
  module.def("fm_forward", K::fm_forward, unlocked);
  module.def("fm_backward", K::fm_backward, unlocked);
  module.def("fm_dense_forward", K::fm_dense_forward, unlocked);
  module.def("fm_dense_backward", K::fm_dense_backward, unlocked);
  module.def("ipnn_forward", K::ipnn_forward, unlocked);
  module.def("ipnn_backward", K::ipnn_backward, unlocked);
  module.def("opnn_forward", K::opnn_forward, unlocked);
  module.def("opnn_backward", K::opnn_backward, unlocked);
  module.def("text_cnn_forward", K::text_cnn_forward, unlocked);
  module.def("text_cnn_backward", K::text_cnn_backward, unlocked);
  module.def("pair_inner_forward", K::pair_inner_forward, unlocked);
  module.def("pair_inner_backward", K::pair_inner_backward, unlocked);
  module.def("pair_product_forward", K::pair_product_forward, unlocked);
  module.def("pair_product_backward", K::pair_product_backward, unlocked);
  module.def("pair_kernel_forward", K::pair_kernel_forward, unlocked);
  module.def("pair_kernel_backward", K::pair_kernel_backward, unlocked);
  module.def("ffm_forward", K::ffm_forward, unlocked);
  module.def("ffm_backward", K::ffm_backward, unlocked);
  module.def("lookup_forward", K::lookup_forward, unlocked);
  module.def("lookup_backward", K::lookup_backward, unlocked);
  module.def("lookup_fm_forward", K::lookup_fm_forward, unlocked);
  module.def("lookup_fm_backward", K::lookup_fm_backward, unlocked);
  module.def("lookup_ffm_forward", K::lookup_ffm_forward, unlocked);
  module.def("lookup_ffm_backward", K::lookup_ffm_backward, unlocked);
  module.def("relu_dropout_forward", K::relu_dropout_forward, unlocked);
  module.def("relu_dropout_backward", K::relu_dropout_backward, unlocked);
  module.def("sparse_product", K::sparse_product, unlocked);
  module.def("update_rows", K::update_rows, unlocked);
}

}  // namespace
}  // namespace fastrec

PYBIND11_MODULE(_C, module) {
  using namespace fastrec;
  attach();
  module.def("prefer_huge_pages", prefer_huge_pages_at);
  // Name to kernels, fastest first, and only those that this processor can run.
  module.attr("instruction_sets") = py::dict();
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
#ifdef FASTREC_EMULATE_AVX512
  const bool avx512 = avx2;
#else
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
  if (avx512) add_kernels<Isa::avx512>(module, "avx512");
  if (avx2) add_kernels<Isa::avx2>(module, "avx2");
#endif
  add_kernels<Isa::baseline>(module, "baseline");
}
