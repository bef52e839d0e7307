#pragma once

// The C++ API. reelgrad::core has autograd, core, nn, ops and optim, and `decode_image` needs
// reelgrad::images.

#include <reelgrad/autograd.h>
#include <reelgrad/core.h>
#include <reelgrad/data.h>
#include <reelgrad/distributed.h>
#include <reelgrad/io.h>
#include <reelgrad/nn.h>
#include <reelgrad/onnx.h>
#include <reelgrad/ops.h>
#include <reelgrad/optim.h>
#include <reelgrad/train.h>
