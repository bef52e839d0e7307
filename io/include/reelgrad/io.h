#pragma once

#include <reelgrad/io/onnx.h>
#include <reelgrad/io/safetensors.h>
