#pragma once

// The C++ API. `read_image` needs the component reelgrad::images; other components have headers of their own.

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
