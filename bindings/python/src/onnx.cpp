// ONNX files. Paths come as the bytes of `os.fsencode`.

#include "binding.h"

namespace reelgrad::python {
namespace {

using OnnxNames = std::vector<std::string>;

OnnxNames names_of(const std::vector<OnnxValue>& values) {
  OnnxNames names;
  for (const OnnxValue& value : values) names.push_back(value.name);
  return names;
}

}  // namespace

void bind_onnx(nb::module_& m) {
  using Tensors = std::vector<Tensor>;
  m.def("export_onnx", [](const std::function<Tensors(const Tensors&)>& model, const Tensors& examples,
                          const nb::bytes& path, const StateDict& names, const OnnxNames& input_names,
                          const OnnxNames& output_names, const OnnxNames& unbatched_inputs,
                          const std::map<std::string, std::string>& metadata) {
    const std::string file = path.c_str();
    const nb::gil_scoped_release unlocked;
    export_onnx_many(model, examples, file,
                     {.names = names,
                      .dynamic_batch = unbatched_inputs.size() < examples.size(),
                      .metadata = metadata,
                      .input_names = input_names,
                      .output_names = output_names,
                      .unbatched_inputs = unbatched_inputs});
  });
  m.def("onnx_operators", onnx_operators);
  m.def(
      "import_onnx",
      [](const nb::bytes& path) {
        const std::string file = path.c_str();
        const nb::gil_scoped_release unlocked;
        return new OnnxModel(import_onnx(file));
      },
      nb::rv_policy::take_ownership);

  nb::class_<OnnxModel>(m, "OnnxGraph")
      .def("__getstate__",
           [](const OnnxModel& model) {
             const std::string bytes = model.to_bytes();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("__setstate__",
           [](OnnxModel* model, const nb::bytes& bytes) {
             new (model) OnnxModel(OnnxModel::from_bytes({bytes.c_str(), bytes.size()}));
           })
      .def("input_names", [](const OnnxModel& model) { return names_of(model.description().inputs); })
      .def("output_names", [](const OnnxModel& model) { return names_of(model.description().outputs); })
      .def("metadata", [](const OnnxModel& model) { return model.description().metadata; })
      .def("value_names", &OnnxModel::value_names)
      .def("state_names", &OnnxModel::state_names)
      .def("layers", &OnnxModel::layers)
      .def("state_dict", [](const OnnxModel& model) { return model.state_dict(); })
      .def(
          "run",
          [](const OnnxModel& model, const Tensors& state, const std::vector<bool>& modes, bool training,
             const Tensors& inputs, const OnnxNames& values) {
            return model.run_with({state, modes, training}, inputs, values);
          },
          Unlocked());
}

}  // namespace reelgrad::python
