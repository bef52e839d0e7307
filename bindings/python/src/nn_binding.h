#pragma once

// The parts of `bind_nn`. Functions that they bind with defaults are public as they are.

#include "binding.h"

namespace reelgrad::python {

void bind_windows(nb::module_& m);
void bind_activations(nb::module_& m);
void bind_norms(nb::module_& m);
void bind_losses(nb::module_& m);

}  // namespace reelgrad::python
