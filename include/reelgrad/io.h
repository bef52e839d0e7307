#pragma once

#include <reelgrad/io/safetensors.h>

// Programs written for 0.1 reach the following through this header.
#include <reelgrad/data.h>
#include <reelgrad/onnx.h>
