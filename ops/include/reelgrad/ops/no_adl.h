#pragma once

namespace reelgrad {

/// Its functions are called as `reelgrad::softplus(x)`, but argument-dependent lookup does not find them. So
/// a program's own `softplus(x)` stays unambiguous. Every op that version 0.1 lacked is declared in here.
namespace no_adl {}
using namespace no_adl;

}  // namespace reelgrad
