#include <reelgrad/autograd.h>
#include <reelgrad/io.h>

#include "tests/support/op_catalog.h"
#include "tests/support/testing.h"

TEST_CASE("gradcheck raises no false alarm on any op of the catalog") {
  const rg::StateDict fixture = rg::load(REELGRAD_FIXTURES "/ops.safetensors");
  for (const rg::DType dtype : {rg::float64, rg::float32}) {
    const rg::StateDict tensors = rg::testing::catalog_tensors(fixture, dtype);
    for (const auto& entries : {rg::testing::exportable_ops(), rg::testing::training_ops()}) {
      for (const rg::testing::CatalogEntry& entry : entries) {
        const auto op = [&](const std::vector<rg::Tensor>& in) { return entry.op(in[0], tensors); };
        const std::vector inputs = {tensors.at(entry.input)};
        if (!op(inputs).requires_grad()) continue;
        // These put values that have no gradient into their result.
        const bool cuts_off = entry.name == "reshape" || entry.name == "batch_norm_training" ||
                              entry.name == "batch_norm_biased" || entry.name == "batch_norm_volumes";
        for (const bool fast : {false, true}) {
          INFO(entry.name, " in ", rg::to_string(dtype), ", fast_mode ", fast);
          const auto check = [&] { rg::autograd::gradcheck(op, inputs, {.fast_mode = fast}); };
          if (cuts_off) {
            rg::testing::check_error(check, {"lost its history"});
          } else {
            CHECK_NOTHROW(check());
          }
        }
      }
    }
  }
}
