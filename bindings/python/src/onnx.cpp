// ONNX files. Paths come as the bytes of `os.fsencode`.

#include "binding.h"

namespace reelgrad::python {

void bind_onnx(nb::module_& m) {
  m.def("export_onnx", [](const std::function<Tensor(const Tensor&)>& model, const Tensor& example,
                          const nb::bytes& path, const StateDict& names, const std::string& input_name,
                          const std::string& output_name, bool dynamic_batch) {
    const std::string file = path.c_str();
    const nb::gil_scoped_release unlocked;
    export_onnx(model, example, file, {names, input_name, output_name, dynamic_batch});
  });
}

}  // namespace reelgrad::python
