#pragma once

#include <reelgrad/onnx/export.h>
#include <reelgrad/onnx/import.h>
