// The Python module. It reads tensors through their Python attributes and so links no libtorch.
#include <pybind11/pybind11.h>

#include <string>

#include "kernels.h"
#include "runtime/memory.h"
#include "runtime/processor.h"
#include "runtime/threads.h"

namespace py = pybind11;

namespace fastrec {
namespace {

struct KnownDType {
  py::handle object;
  DType dtype;
  int item_bytes;
};

// The names of a tensor's attributes, and torch's dtypes. They are looked up once and never freed,
// since they may be needed until the interpreter ends.
struct Torch {
  py::handle data_ptr, dtype, is_cpu, shape, stride;
  KnownDType dtypes[6];
} torch;

// In Python, a route is its name.
struct NamedRoute {
  Route route;
  const char* name;
  PyObject* interned = nullptr;
} routes[] = {
    {Route::automatic, "automatic"},
    {Route::by_features, "by_features"},
    {Route::by_pairs, "by_pairs"},
    {Route::by_rows, "by_rows"},
    {Route::copy, "copy"},
    {Route::direct, "direct"},
    {Route::few_units, "few_units"},
    {Route::gemm, "gemm"},
    {Route::lanewise, "lanewise"},
    {Route::packed, "packed"},
    {Route::pool, "pool"},
    {Route::strips, "strips"},
    {Route::zero_skipping, "zero_skipping"},
};

Route route_named(py::handle name) {
  for (const NamedRoute& known : routes) {  // a literal is interned, so this usually finds it
    if (name.ptr() == known.interned) return known.route;
  }
  for (const NamedRoute& known : routes) {
    if (name.equal(py::handle(known.interned))) return known.route;
  }
  throw_invalid("route", "is not the name of any route");
}

py::handle name_of(Route route) {
  for (const NamedRoute& known : routes) {
    if (route == known.route) return known.interned;
  }
  throw_invalid("a route", "has no name in bindings.cpp");
}

void attach() {
  for (NamedRoute& known : routes) known.interned = PyUnicode_InternFromString(known.name);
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

View view_of_tensor(py::handle tensor) {
  View view{nullptr, DType::none, 0, {1, 1, 1}, {1, 1, 1}};
  if (tensor.is_none()) return view;
  if (py::getattr(tensor, torch.is_cpu).ptr() != Py_True)
    throw_invalid("a tensor", "is not on the CPU");
  const py::object dtype = py::getattr(tensor, torch.dtype);
  for (const KnownDType& known : torch.dtypes) {
    if (!dtype.is(known.object)) continue;
    view.dtype = known.dtype;
    view.item_bytes = known.item_bytes;
    break;
  }
  if (view.dtype == DType::none) throw_invalid("a tensor", "has a dtype that no kernel takes");
  const py::tuple shape = py::getattr(tensor, torch.shape), stride = call(tensor, torch.stride);
  if (shape.size() > 3) throw_invalid("a tensor", "has more than three axes");
  if (stride.size() != shape.size()) throw_invalid("a tensor", "has no stride for each axis");
  bool empty = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    view.size[axis] = PyLong_AsLongLong(PyTuple_GET_ITEM(shape.ptr(), axis));
    view.stride[axis] = PyLong_AsLongLong(PyTuple_GET_ITEM(stride.ptr(), axis));
    empty |= view.size[axis] == 0;
  }
  view.data = static_cast<char*>(PyLong_AsVoidPtr(call(tensor, torch.data_ptr).ptr()));
  if (PyErr_Occurred()) throw py::error_already_set();
  if (!view.data && !empty) throw_invalid("a tensor", "has no storage");
  return view;
}

}  // namespace
}  // namespace fastrec

template <>
struct py::detail::type_caster<fastrec::View> {
  PYBIND11_TYPE_CASTER(fastrec::View, const_name("Tensor"));
  bool load(handle source, bool) {
    value = fastrec::view_of_tensor(source);
    return true;
  }
};

template <>
struct py::detail::type_caster<fastrec::Route> {
  PYBIND11_TYPE_CASTER(fastrec::Route, const_name("str"));
  bool load(handle source, bool) {
    value = fastrec::route_named(source);
    return true;
  }
  static handle cast(fastrec::Route route, return_value_policy, handle) {
    return fastrec::name_of(route).inc_ref();
  }
};

template <>
struct py::detail::type_caster<fastrec::UpdateRule<double>> {
  PYBIND11_TYPE_CASTER(fastrec::UpdateRule<double>, const_name("Rule"));
  bool load(handle source, bool) {
    const auto members = source.cast<py::tuple>();
    const auto at = [&](std::size_t i) { return members[i].cast<double>(); };
    value = {.lr = at(0),
             .decay_factor = at(1),
             .grad_sign = at(2),
             .weight_decay = at(3),
             .one_minus_beta1 = at(4),
             .beta2 = at(5),
             .one_minus_beta2 = at(6),
             .eps = at(7),
             .momentum = at(8),
             .one_minus_dampening = at(9),
             .min_weight = at(10),
             .min_moment = at(11),
             .centered = at(12),
             .nesterov = at(13)};
    return true;
  }
};

template <>
struct py::detail::type_caster<fastrec::TableUpdate> {
  PYBIND11_TYPE_CASTER(fastrec::TableUpdate, const_name("tuple"));
  bool load(handle source, bool) {
    const auto members = source.cast<py::tuple>();
    const auto at = [&](std::size_t i) { return fastrec::view_of_tensor(py::object(members[i])); };
    value = {at(0), at(1), at(2), at(3), at(4), members[5].cast<fastrec::UpdateRule<double>>()};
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
  module.attr("has_bfloat16_products") = isa == Isa::avx512 && has_fast_bf16_dot();
  module.attr("has_amx") = isa == Isa::avx512 && has_amx();
  const py::call_guard<py::gil_scoped_release> without_gil;
  module.def("fma_loop", K::fma_loop, without_gil);
  module.def("fm_forward", K::fm_forward, without_gil);
  module.def("fm_backward", K::fm_backward, without_gil);
  module.def("fm_dense_forward", K::fm_dense_forward, without_gil);
  module.def("fm_dense_backward", K::fm_dense_backward, without_gil);
  module.def("ipnn_forward", K::ipnn_forward, without_gil);
  module.def("ipnn_backward", K::ipnn_backward, without_gil);
  module.def("opnn_forward", K::opnn_forward, without_gil);
  module.def("opnn_backward", K::opnn_backward, without_gil);
  module.def("text_cnn_forward", K::text_cnn_forward, without_gil);
  module.def("text_cnn_backward", K::text_cnn_backward, without_gil);
  module.def("pair_inner_forward", K::pair_inner_forward, without_gil);
  module.def("pair_inner_backward", K::pair_inner_backward, without_gil);
  module.def("pair_product_forward", K::pair_product_forward, without_gil);
  module.def("pair_product_backward", K::pair_product_backward, without_gil);
  module.def("pair_kernel_forward", K::pair_kernel_forward, without_gil);
  module.def("pair_kernel_backward", K::pair_kernel_backward, without_gil);
  module.def("ffm_forward", K::ffm_forward, without_gil);
  module.def("ffm_backward", K::ffm_backward, without_gil);
  module.def("lookup_forward", K::lookup_forward, without_gil);
  module.def("lookup_backward", K::lookup_backward, without_gil);
  module.def("lookup_fm_forward", K::lookup_fm_forward, without_gil);
  module.def("lookup_fm_backward", K::lookup_fm_backward, without_gil);
  module.def("lookup_ffm_forward", K::lookup_ffm_forward, without_gil);
  module.def("lookup_ffm_backward", K::lookup_ffm_backward, without_gil);
  module.def("relu_dropout_forward", K::relu_dropout_forward, without_gil);
  module.def("relu_dropout_backward", K::relu_dropout_backward, without_gil);
  module.def("batch_norm_forward", K::batch_norm_forward, without_gil);
  module.def("batch_norm_backward", K::batch_norm_backward, without_gil);
  module.def("matmul", K::matmul, without_gil);
  module.def("linear_forward", K::linear_forward, without_gil);
  module.def("fm_step", K::fm_step, without_gil);
  module.def("update_rows", K::update_rows, without_gil);
  module.def("replay_steps", K::replay_steps, without_gil);
}

}  // namespace
}  // namespace fastrec

PYBIND11_MODULE(_C, module) {
  using namespace fastrec;
  attach();
  module.def("prefer_huge_pages", prefer_huge_pages_at);
  // Maps each instruction set that this processor can run to its kernels, fastest first.
  module.attr("instruction_sets") = py::dict();
#ifdef __x86_64__
  if (has_avx512()) add_kernels<Isa::avx512>(module, "avx512");
  if (has_avx2()) add_kernels<Isa::avx2>(module, "avx2");
#endif
  add_kernels<Isa::baseline>(module, "baseline");
}
